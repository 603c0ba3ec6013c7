"""Stable Diffusion's autoencoder in Keras."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from satzoo.artifacts.autoencoder import WEIGHTS_FILENAME, Autoencoder
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError
from satzoo.utils.resources import get_resource_directory


def test_published_weights_reconstruct_a_photo_of_any_size():
    try:
        autoencoder = Autoencoder()  # Loading compares its output with that of diffusers.
    except InputError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    with open_raster(get_resource_directory("data") / "samples/sierra/soaproot.png") as raster:
        photo = raster.read().reflectance[:61, :64]
    reconstruction = autoencoder.reconstruct_image(photo)
    assert 0.005 < np.abs(reconstruction - photo).mean() < 0.08
    assert np.corrcoef(reconstruction.ravel(), photo.ravel())[0, 1] > 0.6


def test_other_weights_are_refused(tmp_path):
    save_file({"encoder.conv_in.weight": np.zeros(1, np.float32)}, tmp_path / WEIGHTS_FILENAME)
    with pytest.raises(InputError, match="does not contain the weights"):
        Autoencoder(tmp_path)
