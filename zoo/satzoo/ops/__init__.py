"""Stateless tensor functions. Images have the shape [batch, height, width, channels]."""
