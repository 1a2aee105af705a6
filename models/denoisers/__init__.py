"""The priors of LPR: FFDNet and total variation."""
