"""The bands and units that a paired dataset finds in its files, and the values that it reads."""

import numpy as np
import pytest
import rasterio

from imagery import make_reflectance, write_numbers, write_scene
from satzoo.bands import parse_bands
from satzoo.datasets.layouts import open_paired_dataset, select_layout_domains
from satzoo.rasters import ReadOptions
from satzoo.utils.errors import InputError

SCENE = make_reflectance(24, 32)
BAND = SCENE[None, ..., 3]
METERS = (BAND * 4000).astype(np.int16)
CLASSES = (np.arange(24 * 32).reshape(1, 24, 32) // 96 * 10).astype(np.uint8)  # The first rows are 0.


def open_pairs(root, **arguments):
    return open_paired_dataset(root / "a", root / "b", **arguments)


def read_first_pair(dataset):
    with dataset.open_item(dataset.items[0]) as reader:
        return reader.read(reader.grid.full_window)


@pytest.mark.parametrize(
    ("numbers", "labels", "requested", "expected_band", "expected_values"),
    [
        ((BAND * 1e4).round().astype(np.uint16), ["nir"], None, "nir", BAND),
        ((BAND * 1e4).round().astype(np.uint16), None, ["nir"], "nir", BAND),
        (BAND, None, None, "unnamed", BAND),
        (METERS, ["DEM"], None, "DEM:m", METERS),
        (METERS, None, None, "unnamed:unknown", METERS),
        (METERS, None, ["height:metres"], "height:m", METERS),
        (BAND * 100, None, None, "unnamed:unknown", BAND * 100),
        (10 * np.log10(BAND), ["VV"], ["vv"], "vv:dB", 10 * np.log10(BAND)),
        (BAND, ["VH"], None, "VH:linear", BAND),
        (CLASSES, None, None, "unnamed:class", CLASSES),
        (CLASSES.astype(np.float32), None, ["cover:class"], "cover:class", CLASSES),
    ],
)
@pytest.mark.parametrize("is_target", [True, False])
def test_band_is_read_in_its_unit(
    tmp_path, numbers, labels, requested, expected_band, expected_values, is_target
):
    write_scene(tmp_path / ("a" if is_target else "b") / "x.tif", SCENE[..., :3])
    write_numbers(tmp_path / ("b" if is_target else "a") / "x.tif", numbers, labels)
    dataset = open_pairs(tmp_path, **{"target_bands" if is_target else "bands": requested})
    sides = ["[red, green, blue]", f"[{expected_band}]"]
    assert str(dataset.band_mapping) == " to ".join(sides if is_target else sides[::-1])
    values, valid = read_first_pair(dataset)
    assert valid.all()
    np.testing.assert_allclose(values[..., 3 if is_target else 0], expected_values[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("source_bands", "target_bands", "bands", "expected"),
    [
        ("red,green,blue", "blue,green,red", None, "[red, green, blue]"),
        ("red,green,blue,nir", "red,green,blue,nir", ["red", "nir"], "[red, nir]"),
        ("red,green,blue", "red,green,blue,nir", None, "[red, green, blue, nir]"),
    ],
)
def test_default_target_bands(tmp_path, source_bands, target_bands, bands, expected):
    for directory, names in (("a", source_bands), ("b", target_bands)):
        write_scene(tmp_path / directory / "x.tif", SCENE[..., : names.count(",") + 1], names)
    mapping = open_pairs(tmp_path, bands=bands).band_mapping
    assert str(mapping).endswith(f" to {expected}")
    assert mapping.preserves_bands == (len(mapping.source) == len(mapping.target))


def test_classes_come_from_all_files_without_nodata(tmp_path):
    for name, values in (("x", [1, 2]), ("y", [7, 255])):
        write_scene(tmp_path / f"a/{name}.tif", SCENE)
        path = write_numbers(
            tmp_path / f"b/{name}.tif",
            np.resize(np.uint8(values), (1, 24, 32)),
            nodata=255,
            photometric="PALETTE",
        )
        with rasterio.open(path, "r+") as dataset:
            dataset.write_colormap(1, {1: (9, 0, 0), 2: (0, 9, 0), 7: (0, 0, 9)})
    (band,) = open_pairs(tmp_path).band_mapping.target
    assert (band.classes, band.nodata) == ((1, 2, 7), 255)
    assert band.colors == ((9, 0, 0), (0, 9, 0), (0, 0, 9))


def test_read_options_skip_side_that_they_do_not_fit(tmp_path):
    write_numbers(tmp_path / "a/x.tif", (SCENE[..., :3].transpose(2, 0, 1) * 2e4).round().astype(np.uint16))
    write_numbers(tmp_path / "b/x.tif", np.where(CLASSES, METERS, -9999).astype(np.int16), ["elevation"])
    values, valid = read_first_pair(open_pairs(tmp_path, options=ReadOptions("red,green,blue", scale=5e-5)))
    np.testing.assert_array_equal(valid, CLASSES[0] > 0)
    np.testing.assert_allclose(values[valid], np.dstack([SCENE[..., :3], METERS[0]])[valid], rtol=1e-6)


def test_scene_paired_with_itself_excludes_target_from_source(tmp_path):
    write_scene(tmp_path / "x.tif", SCENE)
    assert select_layout_domains(tmp_path, ("a", "b"), None, ["nir"]) == ()
    assert select_layout_domains(tmp_path, ("a", "b"), ["red", "nir"], ["nir"]) == ("a", "b")
    dataset = open_paired_dataset(tmp_path, tmp_path, target_bands=["green"])
    assert str(dataset.band_mapping) == "[red, blue, nir] to [green]"


@pytest.mark.parametrize(
    ("target_bands", "message"),
    [
        (["vv:class"], "2 to 256 distinct integers"),
        (["swir16"], "no band named swir16"),
        ("vv", "list of names"),
    ],
)
def test_unusable_target_bands_raise(tmp_path, target_bands, message):
    write_scene(tmp_path / "a/x.tif", SCENE)
    write_numbers(tmp_path / "b/x.tif", BAND, ["VV"])
    with pytest.raises(InputError, match=message):
        open_pairs(tmp_path, target_bands=target_bands)


@pytest.mark.parametrize("entry", [{"classes": [1, 1]}, {"unit": "m", "classes": [1, 2]}, {"clases": [1, 2]}])
def test_invalid_band_entry_raises(entry):
    with pytest.raises(InputError, match=r"`bands`.*classes"):
        parse_bands([entry], "bands")
