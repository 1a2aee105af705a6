"""Each step's `run_step` captures frames and fits some of a `Calibration`'s fields to them."""
