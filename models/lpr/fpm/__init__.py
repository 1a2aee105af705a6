"""Fourier ptychography that calibrates itself from its frames."""
