"""Tests of the readers of other programs' formats."""
