"""Fitting the network's output to the measured frame, through the forward model."""
