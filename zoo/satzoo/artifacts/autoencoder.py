"""Stable Diffusion's autoencoder with its published weights."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from satzoo.artifacts.pretrained import create_probe_image, read_pretrained_tensors
from satzoo.backend import devices
from satzoo.models.networks.autoencoder import STRIDE, build_autoencoder
from satzoo.utils.errors import InputError

REPOSITORY = "stabilityai/sd-vae-ft-mse"
WEIGHTS_FILENAME = "diffusion_pytorch_model.safetensors"
# The green band of diffusers' reconstruction of the probe image, at every 8th pixel of the diagonal.
REFERENCE_VALUES = (0.9857, 0.4835, 0.2172, 0.2029, 0.6055, 0.7668, 0.5723, 0.3603)
TOLERANCE = 0.025  # It admits float16 weights and bfloat16 layers.


class Autoencoder:
    """Reconstructs RGB images through the latent space of Stable Diffusion, without any denoising."""

    def __init__(self, directory: str | Path | None = None) -> None:
        """Load the weights from `directory` or Hugging Face, and check them against reference outputs."""
        path, tensors = read_pretrained_tensors(REPOSITORY, WEIGHTS_FILENAME, directory, "`weights`")
        self._network = build_autoencoder("bfloat16" if devices.supports_bfloat16() else "float32")
        try:
            _assign_weights(self._network, tensors)
            diagonal = self.reconstruct_image(create_probe_image()[0]).diagonal()[1, 4::8]
        except (KeyError, ValueError):
            diagonal = np.array(np.nan)
        if not np.allclose(diagonal, REFERENCE_VALUES, rtol=0, atol=TOLERANCE):
            raise InputError(f"{path} does not contain the weights of {REPOSITORY}. Download them again.")

    def reconstruct_image(self, rgb: np.ndarray) -> np.ndarray:
        """Encode and decode float32 [height, width, 3] from 0 to 1, of any size."""
        height, width, _ = rgb.shape
        padded = np.pad(rgb, ((0, -height % STRIDE), (0, -width % STRIDE), (0, 0)), "symmetric")
        return self._network.predict_on_batch(padded[None])[0, :height, :width]


def _assign_weights(network: keras.Model, tensors: Mapping[str, np.ndarray]) -> None:
    for layer in network.layers:
        if layer.weights:
            weight, bias = (tensors[f"{layer.name}.{kind}"].astype(np.float32) for kind in ("weight", "bias"))
            if isinstance(layer, keras.layers.Conv2D):  # The attention projections are stored as matrices.
                weight = weight.reshape(*weight.shape[:2], *layer.kernel_size).transpose(2, 3, 1, 0)
            layer.set_weights([weight, bias])
