import numpy as np
import pytest

from imagery import make_reflectance
from satzoo.transforms.degradations import add_clouds, add_nodata


@pytest.mark.parametrize("seed", range(6))
def test_add_nodata_invalidates_fraction_and_fills_from_valid_pixels(seed):
    image = make_reflectance(40, 70)
    filled, valid = add_nodata(image, 0.3, np.random.default_rng(seed))
    assert valid.mean() == pytest.approx(0.7, abs=0.02)
    np.testing.assert_array_equal(filled[valid], image[valid])
    assert np.isin(filled[~valid], image[valid]).all()


@pytest.mark.parametrize("seed", range(6))
def test_add_clouds_on_black_image_brightens_fraction(seed):
    clouded, is_visible = add_clouds(np.zeros((40, 70, 4), np.float32), 0.3, np.random.default_rng(seed))
    assert 0.7 <= is_visible.mean() < 0.9
    assert clouded[~is_visible].min() > 0.2
    assert np.quantile(clouded, 0.1) < 0.2
