"""Widgets that display images and plots."""
