"""Retouching, resynthesis, warping, tone mapping and codecs."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from satzoo.rasters import open_raster
from satzoo.transforms import photo_processing, retouching
from satzoo.transforms.codecs import compress_image, is_8_bit
from satzoo.transforms.resynthesis import resynthesize_image
from satzoo.transforms.tone import jitter_tone, render_true_color
from satzoo.transforms.warping import warp_image, warp_mask
from satzoo.utils.resources import get_resource_directory

SEEDS = range(8)


def read_sample(name, size=96):
    with open_raster(get_resource_directory("data") / "samples" / name) as raster:
        return np.ascontiguousarray(raster.read().reflectance[:size, :size])


@pytest.fixture(scope="module")
def photo():
    return read_sample("sierra/soaproot.png")


@pytest.fixture(scope="module")
def scene():
    return read_sample("virginia/farmland.tif")


@pytest.fixture
def square_mask():
    mask = np.zeros((96, 96), bool)
    mask[30:60, 35:65] = True
    return mask


def compute_detail_amplitude(image):
    return np.abs(np.diff(image, axis=1)).mean()


def test_region_masks_have_about_the_requested_diameter():
    masks = [retouching.sample_region_mask((256, 256), 60, np.random.default_rng(seed)) for seed in range(50)]
    diameters = [2 * np.sqrt(mask.sum() / np.pi) for mask in masks]
    assert np.median(diameters) == pytest.approx(60, rel=0.15)
    assert min(diameters) > 15


def test_feathered_composite_is_half_on_the_edge_and_exact_far_from_it(square_mask):
    image, fill = np.zeros((96, 96, 3), np.float32), np.ones((96, 96, 3), np.float32)
    result = retouching.composite_feathered(image, fill, square_mask, sigma=2)
    np.testing.assert_allclose(
        [result[45, 10, 0], result[45, 34:36, 0].mean(), result[45, 50, 0]], [0, 0.5, 1], atol=1e-3
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_blur_removes_detail_and_keeps_the_mean(scene, seed):
    blurred = retouching.blur_randomly(scene, np.random.default_rng(seed))
    assert compute_detail_amplitude(blurred) < 0.85 * compute_detail_amplitude(scene)
    np.testing.assert_allclose(blurred.mean(axis=(0, 1)), scene.mean(axis=(0, 1)), rtol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_inpainting_replaces_an_object_with_its_background(square_mask, seed):
    background = np.broadcast_to(np.float32([0.05, 0.1, 0.2, 0.4]), (96, 96, 4))
    image = np.where(square_mask[..., None], np.float32(0.9), background)
    filled = retouching.inpaint_randomly(image, square_mask, np.random.default_rng(seed))
    np.testing.assert_allclose(filled, background, atol=2e-3)


def test_most_donors_take_the_color_of_the_host(photo, square_mask):
    donors = [
        retouching.fit_donor(photo[::-1] + 0.3, photo, square_mask, np.random.default_rng(seed))
        for seed in range(30)
    ]
    is_matched = [abs((donor - photo)[square_mask].mean()) < 0.1 for donor in donors]
    assert 0.6 < np.mean(is_matched) < 1


@pytest.mark.parametrize("seed", SEEDS)
def test_resynthesis_keeps_coarse_content_and_replaces_detail(photo, scene, seed):
    image = (photo, scene, scene[..., :1])[seed % 3][:91, :70]
    result = resynthesize_image(image, np.random.default_rng(seed))
    coarse_error = ndimage.gaussian_filter(result - image, (8, 8, 0))
    assert np.abs(coarse_error).mean() < 0.2 * image.std(axis=(0, 1)).mean()
    assert compute_detail_amplitude(result - image) > 0.3 * compute_detail_amplitude(image)
    assert 0.3 < compute_detail_amplitude(result) / compute_detail_amplitude(image) < 2.5


@pytest.mark.parametrize(("zoom", "degrees"), [(1.5, 0), (0.75, 0), (1.06, 3), (0.6, -40)])
def test_warped_mask_follows_the_warped_image(square_mask, zoom, degrees):
    mask = square_mask[..., None].astype(np.float32)
    image = warp_image(np.dstack([mask] * 3), 64, zoom, degrees, cv2.INTER_CUBIC)
    warped_mask = warp_mask(mask, 64, zoom, degrees)
    assert np.mean((image > 0.5) != warped_mask) < 0.01
    assert warped_mask.sum() == pytest.approx(square_mask.sum() * zoom**2, rel=0.1)


@pytest.mark.parametrize("seed", SEEDS)
def test_true_color_rendering_is_monotonic_and_has_contrast(scene, seed):
    rendered = render_true_color(scene[..., :3], np.random.default_rng(seed))
    order = np.argsort(scene[..., 0], axis=None)
    assert (np.diff(rendered[..., 0].ravel()[order]) >= -1e-6).all()
    assert 0 <= rendered.min() < rendered.max() <= 1
    assert rendered.std() > 2 * scene[..., :3].std()


def test_tone_jitter_changes_colors_but_not_structure(photo):
    toned = jitter_tone(photo, np.random.default_rng(0))
    assert np.abs(toned - photo).mean() > 0.005
    assert np.corrcoef(toned[..., 1].ravel(), photo[..., 1].ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("codec", "mild", "strong"), [("jpeg", 95, 50), ("webp", 95, 50), ("jpeg2000", 4, 20)]
)
def test_stronger_compression_has_a_larger_error(photo, scene, codec, mild, strong):
    for image in (photo, scene):
        errors = [np.abs(compress_image(image, codec, level) - image).mean() for level in (mild, strong)]
        assert 0 < errors[0] < errors[1] < 0.5 * image.std()


@pytest.mark.parametrize("seed", range(20))
def test_published_photo_has_8_bit_values_and_stays_aligned(photo, seed):
    rng = np.random.default_rng(seed)
    published = photo_processing.simulate_publication(
        photo_processing.simulate_acquisition(photo, rng), 0.5, rng
    )
    assert is_8_bit(published)
    assert np.corrcoef(published.mean(axis=-1).ravel(), photo.mean(axis=-1).ravel())[0, 1] > 0.85
