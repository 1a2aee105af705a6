"""Reconstruction of single frames, files and live frames, and its evaluation."""
