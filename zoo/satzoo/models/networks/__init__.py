"""Functions that build the functional Keras networks of the models."""
