"""Adam with a fused update."""

import keras

from satzoo.backend import optimizer


@keras.saving.register_keras_serializable("satzoo")
class FusedAdam(optimizer.Adam):
    """Adam with one kernel per variable. It has the arguments and the update of `keras.optimizers.Adam`."""
