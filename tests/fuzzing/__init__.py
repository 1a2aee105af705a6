"""Damaged files, through the commands."""
