"""Infrastructure shared by all numerics: errors, settings, progress, devices and training."""
