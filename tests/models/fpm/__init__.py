"""Tests of Fourier ptychography."""
