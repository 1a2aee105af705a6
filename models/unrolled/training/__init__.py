"""Training of the unrolled network, on random objects and benches."""
