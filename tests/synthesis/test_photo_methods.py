"""The regenerating and retouching methods of `forge`, its post-processing, and the sampler that uses them."""

import numpy as np
import pytest
import yaml
from rasterio.windows import Window
from scipy.ndimage import binary_dilation

import satzoo
from imagery import make_reflectance, write_scene
from satzoo.data.samplers.forgeries import AugmentationConfig
from satzoo.data.samplers.photos import PhotoSampler
from satzoo.datasets.forged import open_forged
from satzoo.rasters import open_raster
from satzoo.transforms.codecs import compress_image, is_8_bit
from satzoo.utils.errors import InputError

WHOLE_DECODER = {"decoder": {"method": "resynthesize", "whole": True}}


@pytest.fixture
def run_forge(tmp_path):
    """Return a function that forges from one large scene and five small ones, in two directories."""
    for index, (name, size) in enumerate([("large/a", 144), *((f"small/{n}", 64) for n in range(5))]):
        origin = (500_000, 5_000_000 + 100_000 * index)
        write_scene(tmp_path / f"scenes/{name}.tif", make_reflectance(size, size, seed=index), origin=origin)

    def run(name="out", forged=4, pristine=4, **settings):
        images = {"train": {"forged": forged, "pristine": pristine}}
        config = {"source": "scenes", "size": 48, "images": images, "generators": WHOLE_DECODER} | settings
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        satzoo.forge(tmp_path / "config.yaml", tmp_path / name)
        return open_forged(tmp_path / name)

    return run


def read_images(dataset, role):
    return [dataset.read(sample).reflectance for sample in dataset.select("train", [role])]


@pytest.mark.parametrize("method", ["resynthesize", "insert", "blur", "heal"])
def test_local_method_changes_only_the_mask(run_forge, tmp_path, method):
    dataset = run_forge(generators={method: {"method": method}}, pristine=1)
    for sample in dataset.select("train", ["fake"]):
        with open_raster(tmp_path / "scenes" / sample.source) as scene:
            original = scene.read(Window(*sample.window)).reflectance
        is_changed = (np.abs(dataset.read(sample).reflectance - original) > 5e-5).any(axis=-1)
        mask = dataset.read_mask(sample)
        assert not is_changed[~mask].any()
        assert is_changed[mask].mean() > 0.9


def test_rendered_sources_give_aligned_8_bit_pairs(run_forge):
    dataset = run_forge(render_sources=True)
    assert (dataset.bands, dataset.manifest.dtype) == (("red", "green", "blue"), "uint8")
    for real, fake in zip(read_images(dataset, "real"), read_images(dataset, "fake"), strict=True):
        assert real.std() > 0.05
        assert 0 < np.abs(fake - real).mean() < real.std()
        np.testing.assert_allclose(fake.mean(axis=(0, 1)), real.mean(axis=(0, 1)), atol=0.02)


def test_postprocessing_compresses_both_classes_after_the_edit(run_forge):
    lossless = run_forge("lossless", postprocessing={"true_color": True})
    compressed = run_forge("compressed", postprocessing={"true_color": True, "jpeg": 80})
    for role in ("real", "fake"):
        for source, actual in zip(read_images(lossless, role), read_images(compressed, role), strict=True):
            np.testing.assert_allclose(actual, compress_image(source, "jpeg", 80), atol=1e-6)


def test_resampling_moves_the_mask_with_the_edit(run_forge):
    postprocessing = {"reproject": True, "resize": 1.5}
    dataset = run_forge(generators={"insert": {"method": "insert"}}, postprocessing=postprocessing)
    for sample, real in zip(dataset.select("train", ["fake"]), read_images(dataset, "real"), strict=True):
        difference, mask = (
            np.abs(dataset.read(sample).reflectance - real).max(axis=-1),
            dataset.read_mask(sample),
        )
        assert mask.shape == (72, 72)
        assert dataset.manifest.metres == pytest.approx((10 / 1.5, 10), rel=0.01)
        assert difference[mask].mean() > 20 * difference[~binary_dilation(mask, iterations=2)].mean()


def test_changed_postprocessing_is_another_job(run_forge):
    run_forge()
    with pytest.raises(InputError, match="--overwrite"):
        run_forge(postprocessing={"jpeg2000": 10})


def test_balanced_domains_are_sampled_equally_at_equal_area(run_forge):
    dataset = run_forge(balance_domains=True, forged=1, pristine=120, size=32)
    large_fraction = np.mean([sample.domain == "large" for sample in dataset.select("train", ["real"])])
    assert large_fraction == pytest.approx(0.5, abs=0.1)  # It is 0.31 without balancing.


@pytest.mark.parametrize(
    ("settings", "token"),
    [
        ({"generators": {"vae": {"method": "autoencode"}}}, "render_sources"),
        ({"generators": {"blur": {"method": "blur", "whole": True}}}, "whole"),
        ({"generators": {"blur": {"method": "blur", "weights": "vae"}}}, "autoencode"),
        ({"postprocessing": {"jpeg": 120}}, "jpeg"),
    ],
)
def test_invalid_setting_is_named(run_forge, settings, token):
    with pytest.raises(InputError, match=token):
        run_forge(**settings)


def test_photo_sampler_gives_seeded_8_bit_crops_in_the_configured_proportions(run_forge):
    dataset = run_forge(render_sources=True)
    config = AugmentationConfig("all", 0.5, 0.5, 0.4, "photo")
    sampler = PhotoSampler(dataset, dataset.select("train"), 40, config)
    images, masks = map(
        np.stack, zip(*(sampler.sample_crop(np.random.default_rng([0, n])) for n in range(300)), strict=True)
    )
    np.testing.assert_array_equal(sampler.sample_crop(np.random.default_rng([0, 7]))[0], images[7])
    assert is_8_bit(images)
    assert set(np.unique(masks)) == {0, 1}
    forged_fractions = masks.mean(axis=(1, 2, 3))
    assert np.mean(forged_fractions == 0) == pytest.approx(0.4, abs=0.07)
    assert np.mean(forged_fractions == 1) == pytest.approx(0.6 * 0.5 * 0.5, abs=0.06)


def test_photo_augmentation_refuses_16_bit_imagery(run_forge):
    with pytest.raises(InputError, match="augmentation"):
        satzoo.data.labelled_tiles(run_forge().root, size=32, augmentation="photo")
