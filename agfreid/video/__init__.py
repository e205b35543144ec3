"""Extracting tracklets of person crops from video."""
