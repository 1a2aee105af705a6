"""Measurement of the bench's parameters through its own devices."""
