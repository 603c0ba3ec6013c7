"""`splice`, and the selection of its regions."""

import json

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import satzoo
from imagery import RGBN, make_reflectance, write_numbers, write_scene
from satzoo.artifacts.card import Card
from satzoo.inference.watershed import select_regions
from satzoo.rasters import Grid, Pixels, Provenance
from satzoo.utils.errors import InputError


class IncrementingInpainter:
    """Fills the mask with the maximum known value plus 0.1, which reveals the context of each window."""

    card = Card(
        name="increment", method="-", task="splice", data_kind="single", bands=RGBN, halo=64, stride=1
    )

    def __call__(self, image, mask, seed):
        return {"generated": np.where(mask > 0, image[mask[..., 0] == 0].max() + 0.1, image)}


def read_numbers(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def write_mask(path, mask):
    return write_numbers(path, mask[None].astype("uint8"))


def select_region_mask(reflectance, valid, count, area, seed):
    def read_window(window):
        return Pixels(reflectance[window.toslices()], valid[window.toslices()])

    grid = Grid(*valid.shape)
    return select_regions(read_window, grid, count, area, seed).read(grid.full_window)


@pytest.mark.parametrize("model", ["igpt", "vit"])
def test_splice_changes_only_valid_masked_pixels_independently_of_their_values(model, tmp_path):
    reflectance = make_reflectance(80, 560, bands=5)
    mask, valid = np.zeros((80, 560), bool), np.ones((80, 560), bool)
    mask[20:45, 490:530] = mask[:6, :6] = True  # Across two windows, and in a corner.
    valid[40:50, 480:500] = False
    mask_path, outputs = write_mask(tmp_path / "mask.tif", mask), []
    for name, image in (("a", reflectance), ("b", reflectance + 0.3 * mask[..., None])):
        scene = write_scene(
            tmp_path / f"{name}.tif", image, "red,green,blue,nir,swir16", nodata=0, valid=valid
        )
        output, truth = tmp_path / f"{name}_out.tif", tmp_path / f"{name}_truth.tif"
        pixel_count = satzoo.splice(model, scene, output, mask=mask_path, mask_out=truth)
        before, after = read_numbers(scene), read_numbers(output)
        np.testing.assert_array_equal((before != after).any(axis=0), mask & valid)
        np.testing.assert_array_equal(read_numbers(truth)[0], 255 * (mask & valid))
        np.testing.assert_array_equal(before[4], after[4])
        assert pixel_count == (mask & valid).sum()
        assert after[:, valid].all()
        outputs.append(after[:4])
    np.testing.assert_array_equal(*outputs)


def test_splice_command_same_seed_gives_identical_bytes(run_command, tmp_path):
    scene, contents = write_scene(tmp_path / "in.tif", make_reflectance(100, 120)), []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        output, truth = tmp_path / f"{name}.tif", tmp_path / f"{name}_truth.tif"
        run = run_command("splice", "igpt", scene, output, "--seed", seed, "--mask-out", truth, "--json")
        assert json.loads(run.stdout)["pixels_replaced"] == np.count_nonzero(read_numbers(truth))
        assert ndimage.label(read_numbers(truth)[0])[1] == 3
        contents.append(output.read_bytes())
    assert contents[0] == contents[1] != contents[2]
    with rasterio.open(output) as dataset:
        assert dataset.tags()["SATZOO_SEED"] == "2"
        assert "composite" in dataset.tags()["DIGITAL_SOURCE_TYPE"]


def test_splice_command_newline_in_output_name_is_escaped(run_command, tmp_path):
    scene = write_scene(tmp_path / "in.tif", make_reflectance(40, 40))
    run = run_command("splice", "vit", scene, tmp_path / "a\nb.tif", "--regions", 1)
    assert run.stdout.startswith(f"{tmp_path}/a\\nb.tif: ")


def test_splice_mask_across_windows_uses_earlier_output_as_context(tmp_path):
    mask = np.zeros((600, 600), bool)
    mask[500:520, 500:520] = True
    scene = write_scene(tmp_path / "in.tif", np.full((600, 600, 4), 0.1), scale=1e-4)
    output = tmp_path / "out.tif"
    satzoo.splice(IncrementingInpainter(), scene, output, mask=write_mask(tmp_path / "mask.tif", mask))
    assert read_numbers(output)[0, 511:513, 511:513].tolist() == [[2000, 3000], [4000, 5000]]


@pytest.mark.parametrize("use_mask", [False, True])
def test_splice_undeclared_zero_border_is_unchanged(use_mask, tmp_path):
    image, mask = make_reflectance(96, 160), np.zeros((96, 160), bool)
    image[:, :100], mask[30:60, 80:120] = 0, True
    options = {"mask": write_mask(tmp_path / "mask.tif", mask)} if use_mask else {"regions": 5, "area": 200}
    scene = write_scene(tmp_path / "in.tif", image)
    output = tmp_path / "out.tif"
    truth = tmp_path / "truth.tif"
    pixel_count = satzoo.splice(IncrementingInpainter(), scene, output, mask_out=truth, **options)
    assert not read_numbers(output)[..., :100].any()
    assert np.count_nonzero(read_numbers(truth)[..., 100:]) == pixel_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": "full.tif"}, "no valid context pixel"),
        ({"mask": "empty.tif"}, "no valid pixel inside --mask empty.tif"),
        ({"mask": "empty.tif", "regions": 2}, "combined with --regions"),
        ({"area": 100_000}, "smaller --area"),
        ({"area": 1}, "--area must be"),
        ({"regions": 0}, "--regions must be"),
        ({"seed": -1}, "--seed"),
        ({"mask_out": "in.tif", "overwrite": True}, "in.tif.*input"),
        ({"mask_out": "out.tif"}, "out.tif"),
        ({"mask_out": "full.tif"}, "--overwrite"),
    ],
)
def test_splice_invalid_options_raise_without_output(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scene("in.tif", make_reflectance(40, 40))
    write_mask("full.tif", np.ones((40, 40)))
    write_mask("empty.tif", np.zeros((40, 40)))
    with pytest.raises(InputError, match=message):
        satzoo.splice(IncrementingInpainter(), "in.tif", "out.tif", **{"mask_out": "truth.tif"} | options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.tif", "full.tif", "in.tif"]


def test_splice_mask_surrounded_by_nodata_uses_distant_context(tmp_path):
    valid, mask = np.zeros((2, 40, 300), bool)
    valid[:, :20] = valid[10:30, 250:270] = mask[10:30, 250:270] = True
    scene = write_scene(tmp_path / "in.tif", np.full((40, 300, 4), 0.1), scale=1e-4, nodata=0, valid=valid)
    satzoo.splice(
        IncrementingInpainter(), scene, tmp_path / "out.tif", mask=write_mask(tmp_path / "mask.tif", mask)
    )
    assert set(read_numbers(tmp_path / "out.tif")[0, mask]) == {2000}


def test_splice_generated_scene_extends_provenance_tags(tmp_path):
    scene = write_scene(tmp_path / "in.tif", make_reflectance(60, 60), tags=Provenance("snow").to_tags())
    satzoo.splice(IncrementingInpainter(), scene, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert dataset.tags()["SATZOO_MODEL"] == "snow, increment"
        assert dataset.tags()["DIGITAL_SOURCE_TYPE"].endswith("/trainedAlgorithmicMedia")


def test_translate_with_splice_model_raises(tmp_path):
    with pytest.raises(InputError, match="satzoo splice"):
        satzoo.translate(IncrementingInpainter(), tmp_path / "in.tif", tmp_path / "out.tif")


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.integers(100, 600), st.integers(0, 1000))
def test_select_regions_matches_count_and_area_and_avoids_nodata(count, area, seed):
    valid = np.tri(150, 200, 120, dtype=bool)
    mask = select_region_mask(make_reflectance(150, 200), valid, count, area, seed)
    areas = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    assert len(areas) == count
    assert area / 4 <= areas.min() <= areas.max() <= 1.5 * area
    assert not mask[~valid].any()


def test_select_regions_piecewise_constant_image_follows_edges():
    parcels = np.kron(np.random.default_rng(0).permutation(16).reshape(4, 4), np.ones((30, 30), int))
    reflectance = (0.05 * parcels[..., None] + make_reflectance(120, 120) / 50).astype(np.float32)
    for seed in range(5):
        selected = parcels[select_region_mask(reflectance, np.ones((120, 120), bool), 1, 400, seed)]
        assert np.bincount(selected).max() > 0.8 * len(selected)
