"""Training the compact SiSPRNet."""
