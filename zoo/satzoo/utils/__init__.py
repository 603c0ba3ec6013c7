"""Utilities that every layer may import. None of them imports Keras or rasterio at module level."""
