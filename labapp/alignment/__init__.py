"""Aligning the bench: test patterns, a live loop that records nothing, and spot measurements."""
