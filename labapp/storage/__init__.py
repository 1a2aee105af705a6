"""labapp's own files: datasets, results and calibrations."""
