"""Forgery detection: detector selection, scanning, map refinement, polygons and results."""
