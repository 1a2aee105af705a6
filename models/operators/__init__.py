"""Batched linear maps from objects to complex fields on the camera. They hold no data."""
