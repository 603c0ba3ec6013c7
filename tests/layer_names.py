"""Control of the automatic names of Keras layers."""

import keras


def reset_layer_names():
    """Restart the numbering of layer names, as in a new process.

    The rounding of a TensorFlow graph depends on its node names, so bit-exact comparisons need this.
    """
    keras.backend.clear_session(free_memory=False)
