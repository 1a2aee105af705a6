"""Thorlabs scientific cameras, through `thorlabs_tsi_sdk`."""
