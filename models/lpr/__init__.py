"""Large-scale phase retrieval: projections onto the frames, alternated with a denoiser."""
