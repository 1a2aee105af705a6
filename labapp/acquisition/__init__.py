"""From a plan to a dataset."""
