"""Checks of the computer and of the installation."""
