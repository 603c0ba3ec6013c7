import os
import subprocess
import sys

import pytest

from jax_environment import JAX_ENVIRONMENT

JAX_SCRIPT = """
import numpy as np
import satzoo.artifacts.imagenet
from satzoo.artifacts.predictors import open_keras_predictor, open_predictor

image = np.random.default_rng(0).uniform(0.05, 0.3, (1, 32, 32, 3)).astype("float32")
actual = open_keras_predictor("detector_rgb")(image=image)["probability"]
expected = open_predictor("detector_rgb")(image=image)["probability"]
print(np.abs(actual - expected).max())
"""


def test_keras_predictor_on_jax_without_tensorflow_matches_tflite():
    pytest.importorskip("jax")
    # A None entry in sys.modules makes the import raise ImportError.
    script = "import sys; sys.modules['tensorflow'] = None" + JAX_SCRIPT
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        env=os.environ | JAX_ENVIRONMENT,
    )
    assert float(output) < 1e-4
