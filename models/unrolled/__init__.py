"""An unrolled network: the forward model stays in the loop, and a learned cell steers it."""
