import numpy as np
import pytest

from imagery import make_reflectance
from satzoo.transforms.blending import blend_region, match_color

MASK = np.pad(np.ones((8, 8), bool), 6)


def test_blend_region_with_feather_ramps_inside_mask():
    blended = blend_region(np.zeros((20, 20, 1)), np.ones((20, 20, 1)), MASK, feather=2)
    assert blended[10, 5:10, 0] == pytest.approx([0, 1 / 3, 2 / 3, 1, 1])


def test_match_color_inverts_gain_and_offset():
    image = make_reflectance(20, 20)
    assert match_color(3 * image + 0.2, image, MASK) == pytest.approx(image, abs=1e-4)
