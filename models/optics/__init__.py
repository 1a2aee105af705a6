"""The forward model, the sensor and the data term."""
