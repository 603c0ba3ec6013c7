"""The model-free components of object removal: feature images, masks, inpainting and metrics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.windows import Window
from scipy import ndimage

from imagery import make_reflectance
from satzoo.datasets.annotations import Annotation
from satzoo.datasets.annotations.shapes import PolygonShape
from satzoo.datasets.feature_images import feature_image
from satzoo.inference.removal import compute_removal_mask
from satzoo.inference.removal.exemplar import inpaint_background
from satzoo.inference.removal.poisson import PoissonSolver
from satzoo.metrics.removal import compute_object_confidences, summarize_detections
from satzoo.metrics.texture import compare_textures, measure_texture
from satzoo.rasters import Pixels


def make_box_mask(shape, rows, columns):
    mask = np.zeros(shape, bool)
    mask[slice(*rows), slice(*columns)] = True
    return mask


def test_feature_image_canny_contains_edge_contrast_and_color():
    image = np.full((32, 32, 2), 0.2, np.float32)
    image[:, 16], image[:, 17:] = 0.3, 0.4
    features = feature_image("canny", image)
    np.testing.assert_array_equal(features[..., 0] > 0, make_box_mask((32, 32), (0, 32), (16, 17)))
    np.testing.assert_allclose(features[:, 16, 1:3], [[0, 0.1]] * 32, atol=1e-6)
    np.testing.assert_allclose(features[5, [0, -1], 3:], [[0.2, 0.2], [0.4, 0.4]], atol=1e-6)
    np.testing.assert_array_equal(feature_image("plain_canny", image), features[..., :3] * [1, 0, 0])


def test_feature_image_canny_keeps_edge_that_cancels_in_band_mean():
    image = np.full((16, 16, 4), 0.2, np.float32)
    image[:, 8:] += np.float32([0.05, 0.05, 0.05, -0.15])
    visible_contrast, infrared_contrast = feature_image("canny", image)[8, :, [2, 5]]
    np.testing.assert_allclose([visible_contrast.max(), infrared_contrast.min()], [0.025, -0.075], atol=1e-6)


def test_feature_image_segmentation_encodes_boundaries_and_classes():
    def make_square(class_name, x):
        ring = np.array([[x, 4], [x + 6, 4], [x + 6, 10], [x, 10]], float)
        return Annotation(class_name, (x, 4, x + 6, 10), PolygonShape([[ring]]))

    objects = [make_square("plane", 12), make_square("airplane", 22), make_square("ship", 32)]
    features = feature_image("plain_segmentation", np.zeros((16, 32, 3)), objects, Window(10, 0, 32, 16))
    assert features[..., 0].sum() == 3 * 20
    assert features[..., 1:].any(axis=-1).sum() == 3 * 36
    assert features[6, 4].tolist() == features[6, 14].tolist() != features[6, 24].tolist()


def test_compute_removal_mask_includes_shadow_and_margin_but_no_other_dark_area():
    shape, image = (100, 100), np.full((100, 100, 3), 0.5, np.float32)
    target, shadow = make_box_mask(shape, (40, 60), (30, 50)), make_box_mask(shape, (42, 62), (50, 58))
    pond, neighbor = make_box_mask(shape, (70, 74), (36, 44)), make_box_mask(shape, (40, 60), (20, 29))
    image[target], image[shadow | pond] = 0.9, 0.2
    mask = compute_removal_mask(Pixels(image, np.ones(shape, bool)), target, neighbor)
    assert mask[ndimage.binary_dilation(target | shadow, iterations=3) & ~neighbor].all()
    assert not mask[pond | neighbor].any()
    assert not mask[~ndimage.binary_dilation(target | shadow, np.ones((3, 3)), iterations=5)].any()


def test_poisson_solver_linear_ramp_is_reconstructed():
    ramp = np.add.outer(np.arange(20) / 50, np.arange(30) / 100)[..., None]
    mask = make_box_mask((20, 30), (5, 15), (5, 20))
    actual = PoissonSolver(mask, ~mask).interpolate_region(np.where(mask[..., None], 9, ramp))
    np.testing.assert_allclose(actual, ramp, atol=1e-4)


def test_inpaint_background_line_through_mask_is_continued():
    image = np.full((120, 120, 3), 0.2, np.float32)
    image[56:62] = 0.6
    mask = make_box_mask((120, 120), (45, 75), (45, 75))
    actual = inpaint_background(np.where(mask[..., None], np.float32(1), image), mask, ~mask, seed=0)
    np.testing.assert_allclose(actual, image, atol=0.02)


@pytest.mark.parametrize("copy_patches", [True, False])
def test_inpaint_background_passes_texture_test_only_with_copied_patches(copy_patches):
    image, mask = make_reflectance(160, 160), make_box_mask((160, 160), (50, 110), (50, 110))
    inpainted = inpaint_background(image, mask, ~mask, 0, copy_patches)
    result = compare_textures([measure_texture(inpainted, mask)], [measure_texture(image, mask)], paired=True)
    assert result["texture_passed"] == copy_patches


def test_inpaint_background_extra_bands_follow_guide_bands_without_changing_them():
    image, mask = make_reflectance(80, 80, 3), make_box_mask((80, 80), (30, 50), (30, 50))
    expected = inpaint_background(image, mask, ~mask, seed=0)
    actual = inpaint_background(np.dstack([image, 2 * image]), mask, ~mask, seed=0, guide_band_count=3)
    np.testing.assert_array_equal(actual[..., :3], expected)
    np.testing.assert_allclose(actual[..., 3:], 2 * expected, atol=1e-5)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(3, 70), st.integers(3, 70), st.integers(0, 1000))
def test_inpaint_background_changes_only_mask_independently_of_its_values(height, width, seed):
    image = make_reflectance(height, width, 2, seed)
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 4) > 0.03
    mask[0, 0] = False
    inpainted = inpaint_background(image, mask, ~mask, seed)
    assert np.isfinite(inpainted).all()
    np.testing.assert_array_equal(inpainted[~mask], image[~mask])
    np.testing.assert_array_equal(inpaint_background(image + mask[..., None], mask, ~mask, seed), inpainted)


def test_compute_object_confidences_assigns_detection_to_best_overlap_only():
    objects = [(0, 0, 10, 10), (4, 0, 14, 10), (50, 50, 60, 60)]
    before = compute_object_confidences(
        objects, [(0.9, (0, 0, 10, 10)), (0.5, (4, 0, 14, 11)), (0.8, (58, 58, 70, 70))]
    )
    after = compute_object_confidences(objects, [(0.7, (4, 0, 14, 10)), (0.6, (50, 50, 60, 60))])
    assert before.tolist() == [0.9, 0.5, 0]
    assert after.tolist() == [0, 0.7, 0.6]
    assert summarize_detections(before, after) == {"found": 1, "confidence": 0.35}
