"""Conversion of scenes to a dataset of tiles: pairing, tile selection, writing and staging."""
