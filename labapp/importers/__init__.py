"""Readers of other programs' formats; the entry point is `reader.import_stack`."""
