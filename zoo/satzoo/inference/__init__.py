"""Windowed prediction on scenes of any size. No module of this package imports TensorFlow."""
