import json

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

import satzoo
from imagery import make_reflectance, write_numbers, write_scene
from satzoo.datasets.forged_manifest import Sample
from satzoo.evaluation.stored_maps import find_stored_maps

MASK = np.hypot(*np.ogrid[-20:28, -22:26]) < 11
GRADIENT = np.linspace(0, 1, MASK.size, dtype=np.float32).reshape(MASK.shape)


def save_image(path, values, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(values)
    (image.convert(mode) if mode else image).save(path)


def save_palette_image(path, mask):
    image = Image.fromarray((~mask).astype(np.uint8))
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(path)


def create_sample(path):
    return Sample(path=path, split="test", role="fake", source=path, place="location")


def read_map(directory, image_path="fake/a.tif"):
    return find_stored_maps(directory).read_map(create_sample(image_path))


MASK_WRITERS = {
    "rgb.png": lambda path, mask: save_image(path, mask, "RGB"),
    "rgba.png": lambda path, mask: save_image(path, mask, "RGBA"),
    "one_bit.png": save_image,
    "palette.png": save_palette_image,
    "red.png": lambda path, mask: save_image(path, mask[..., None] * np.uint8([255, 0, 0])),
    "gray.jpg": lambda path, mask: save_image(path, mask, "L"),
    "rgb.jpg": lambda path, mask: save_image(path, mask, "RGB"),
    "labels.png": lambda path, mask: save_image(path, mask.astype(np.uint8)),
    "uint16.png": lambda path, mask: save_image(path, mask * np.uint16(65535)),
    "uint8.npy": lambda path, mask: np.save(path, mask * np.uint8(255)),
    "bool.npy": np.save,
}


@pytest.mark.parametrize("encoding", MASK_WRITERS)
def test_read_map_binary_mask_in_any_encoding_is_recovered(encoding, tmp_path):
    suffix = encoding.split(".")[1]
    MASK_WRITERS[encoding](tmp_path / f"a.{suffix}", MASK)
    MASK_WRITERS[encoding](tmp_path / f"b.{suffix}", np.zeros_like(MASK))
    np.testing.assert_array_equal(read_map(tmp_path) >= 0.5, MASK)
    assert read_map(tmp_path, "real/b.tif").max() == 0


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_read_map_continuous_8_bit_image_keeps_probabilities(mode, tmp_path):
    save_image(tmp_path / "a.png", np.rint(GRADIENT * 255).astype(np.uint8), mode)
    np.testing.assert_allclose(read_map(tmp_path), GRADIENT, atol=0.5 / 255 + 1e-6)


def test_read_map_value_one_beside_8_bit_maps_is_low_probability(tmp_path):
    save_image(tmp_path / "a.png", MASK.astype(np.uint8))
    save_image(tmp_path / "b.png", MASK * np.uint8(200))
    assert read_map(tmp_path).max() == pytest.approx(1 / 255)


def test_read_map_declared_nodata_is_zero(tmp_path):
    write_numbers(tmp_path / "a.tif", np.where(MASK, np.nan, GRADIENT)[None], nodata=np.nan)
    np.testing.assert_array_equal(read_map(tmp_path), np.where(MASK, 0, GRADIENT))


def test_read_map_integers_with_scale_metadata_are_scaled(tmp_path):
    write_numbers(tmp_path / "a.tif", MASK[None] * np.uint16(750), units=(1e-3, 0))
    assert read_map(tmp_path).max() == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (colormaps["jet"](GRADIENT, bytes=True)[..., :3], "color image"),
        (colormaps["inferno"](GRADIENT * MASK, bytes=True)[..., :3], "color image"),
        (MASK * np.uint16(1000), "ambiguous scale"),
    ],
)
def test_read_map_ambiguous_values_raises(values, message, tmp_path):
    save_image(tmp_path / "a.png", values)
    with pytest.raises(satzoo.InputError, match=message):
        read_map(tmp_path)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a_gt.png"], "a_gt.png"),
        (["A-Mask.PNG"], "A-Mask.PNG"),
        (["a_gt.png", "a_pred.png"], "a_pred.png"),
        (["a_pred.png", "a.png"], "a.png"),
        (["a.png", "fake/a_mask.png", "real/a.png"], "fake/a_mask.png"),
    ],
)
def test_find_path_several_names_prefers_most_specific(names, expected, tmp_path):
    for name in names:
        save_image(tmp_path / name, MASK)
    assert find_stored_maps(tmp_path).find_path(create_sample("fake/a.tif")) == tmp_path / expected


def test_read_map_two_files_for_one_image_raises(tmp_path):
    save_image(tmp_path / "a.png", MASK)
    np.save(tmp_path / "a.npy", MASK)
    with pytest.raises(satzoo.InputError, match=r"a\.npy and .*a\.png match fake/a\.tif"):
        read_map(tmp_path)


def test_read_map_one_file_for_two_images_raises(tmp_path):
    save_image(tmp_path / "a.png", MASK)
    maps = find_stored_maps(tmp_path)
    maps.read_map(create_sample("real/a.tif"))
    with pytest.raises(satzoo.InputError, match=r"both real/a\.tif and fake/a\.tif"):
        maps.read_map(create_sample("fake/a.tif"))


def test_evaluate_jpeg_maps_and_masks_with_gt_suffix_scores_perfectly(tmp_path):
    for role, mask in (("real", np.zeros_like(MASK)), ("fake", MASK)):
        write_scene(tmp_path / f"data/{role}/{role}.tif", make_reflectance(*MASK.shape))
        save_image(tmp_path / f"maps/{role}_gt.jpg", mask, "RGB")
    save_image(tmp_path / "data/masks/fake_gt.jpg", MASK, "RGB")
    scores = satzoo.evaluate(tmp_path / "maps", tmp_path / "data")["scores"]["detection"]["maps"]
    assert (scores["auc"]["value"], scores["pixel_f1"]["value"]) == (1, 1)


def test_evaluate_maps_with_validation_split_fits_threshold_on_it(tmp_path, run_command):
    probabilities = {
        "validation/real": (0.1, 0.2),
        "validation/fake": (0.3, 0.4),
        "test/real": (0.1, 0.28),
        "test/fake": (0.27, 0.45),
    }
    for directory, values in probabilities.items():
        for index, value in enumerate(values):
            write_scene(tmp_path / f"data/{directory}/{index}.tif", make_reflectance(16, 16))
            write_numbers(tmp_path / f"maps/{directory}/{index}.tif", np.full((1, 16, 16), value, "float32"))
    arguments = ("evaluate", tmp_path / "maps", "--data", tmp_path / "data")
    scores = json.loads(run_command(*arguments, "--json").stdout)["scores"]["detection"]["maps"]
    assert scores["threshold"] == pytest.approx(0.25)
    assert (scores["auc"]["value"], scores["balanced_accuracy"]["value"]) == (0.75, 0.75)
    (tmp_path / "maps/test/fake/1.tif").unlink()
    assert "no map for test/fake/1.tif" in run_command(*arguments).stderr
