"""The comparison with a reference image."""

import json

import numpy as np
import pytest
import rasterio.shutil
from PIL import Image
from rasterio.vrt import WarpedVRT
from scipy import ndimage

from bright import BrightnessDetector
from edits import get_center, paste_clone, render_picture
from imagery import ORIGIN, make_reflectance, write_scene
from satzoo import InputError, detect
from satzoo.inference.checks import reference as reference_module
from satzoo.inference.checks import registration

ORIGINAL = ndimage.gaussian_filter(make_reflectance(240, 280), (0.6, 0.6, 0))
CROP, CROP_ORIGIN = np.s_[60:188, 100:228], (ORIGIN[0] + 1000, ORIGIN[1] - 600)
EDIT = np.s_[30:70, 60:100]  # Within the crop.


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("reference") / "original.tif", ORIGINAL)


def make_edited_crop(kind="paste"):
    image = ORIGINAL[CROP].copy()
    edits = {
        "paste": ORIGINAL[:128, :128],
        "blur": ndimage.gaussian_filter(image, (1.5, 1.5, 0)),
        "tint": image * (0.85, 1.1, 1, 1),
        "nir": image * (1, 1, 1, 1.2),
    }
    image[EDIT] = edits[kind][EDIT]
    return image


def compare(scene, reference, **options):
    (result,) = detect(scene, checks="reference", reference=reference, **options)
    return result, result["checks"][0]


def read_map(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def compute_f1(predicted, expected):
    return 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())


@pytest.mark.parametrize(
    ("kind", "size", "degrees", "is_flipped"),
    [("paste", 90, 0, False), ("blur", 192, 0, True), ("tint", 150, 200, False)],
)
def test_published_picture_is_flagged_only_at_its_edit(
    tmp_path, reference, monkeypatch, kind, size, degrees, is_flipped
):
    monkeypatch.setattr(registration, "TILE_SIZE", 160)

    def transform_picture(picture):
        picture = picture.resize((size, size), Image.BICUBIC).rotate(degrees, Image.BICUBIC)
        picture = picture.crop((size // 9, size // 9, size - size // 9, size - size // 9))
        return picture.transpose(Image.FLIP_LEFT_RIGHT) if is_flipped else picture

    mask = np.zeros((128, 128), np.uint8)
    mask[EDIT] = 255
    for name, image in {"edited": make_edited_crop(kind), "unedited": ORIGINAL[CROP]}.items():
        transform_picture(render_picture(image)).save(tmp_path / f"{name}.jpg", quality=85)
    edited, unedited = detect(tmp_path, checks="reference", reference=reference, map=tmp_path / "maps")
    assert (edited["forged"], unedited["forged"]) == (True, False)
    (check,) = edited["checks"]
    assert (check["relation"], check["registration"], check["coverage"]) == (
        "same_acquisition",
        "features",
        1,
    )
    expected = np.asarray(transform_picture(Image.fromarray(mask))) > 127
    assert compute_f1(read_map(edited["map"]) >= 0.5, expected) > 0.8
    assert read_map(unedited["map"]).max() == 0


@pytest.mark.parametrize("color", ["black", "white"])
def test_fill_around_rotated_picture_is_no_difference(tmp_path, reference, color):
    picture = render_picture(ORIGINAL[CROP]).rotate(25, Image.BICUBIC, expand=True, fillcolor=color)
    picture.save(tmp_path / "a.jpg", quality=85)
    result, check = compare(tmp_path / "a.jpg", reference)
    assert (result["forged"], check["coverage"]) == (False, 1)


@pytest.mark.parametrize("error_meters", [0, 73])
def test_edit_of_one_band_is_located_by_georeference(tmp_path, reference, error_meters):
    origin = (CROP_ORIGIN[0] + error_meters, CROP_ORIGIN[1])
    scene = write_scene(tmp_path / "a.tif", make_edited_crop("nir"), origin=origin)
    result, check = compare(scene, reference, map=tmp_path / "map.tif")
    assert (result["forged"], check["registration"]) == (True, "georeference")
    expected = np.zeros((128, 128), bool)
    expected[EDIT] = True
    assert compute_f1(read_map(result["map"]) >= 0.5, expected) > 0.85


def test_large_scene_is_compared_in_tiles_of_which_one_is_replaced(tmp_path, reference, monkeypatch):
    monkeypatch.setattr(reference_module, "TILE_SIZE", 140)
    monkeypatch.setattr(reference_module, "MIN_REPLACED_SAMPLE_COUNT", 100)
    image, expected = ORIGINAL.copy(), np.zeros(ORIGINAL.shape[:2], bool)
    expected[120:, :140] = expected[40:80, 180:220] = True
    image[expected] = make_reflectance(240, 280, seed=1)[expected]
    result, _ = compare(write_scene(tmp_path / "a.tif", image), reference, map=tmp_path / "map.tif")
    is_marked = read_map(result["map"]) >= 0.5
    assert compute_f1(is_marked, expected) > 0.9
    assert is_marked[40:80, 180:220].all()


def test_reprojected_scene_is_not_flagged(tmp_path, reference):
    crop_path = write_scene(tmp_path / "crop.tif", ORIGINAL[CROP], origin=CROP_ORIGIN, nodata=0)
    with rasterio.open(crop_path) as source, WarpedVRT(source, crs="EPSG:4326", resampling=1) as warped:
        rasterio.shutil.copy(warped, tmp_path / "a.tif", "GTiff")
    result, check = compare(tmp_path / "a.tif", reference)
    assert (result["forged"], check["relation"]) == (False, "same_acquisition")


def test_removal_of_the_only_bright_object_is_not_explained_as_clipping(tmp_path):
    sea = 0.06 + (ORIGINAL[CROP] - ORIGINAL.mean(axis=(0, 1))) / 8
    original = sea.copy()
    original[50:60, 40:70] += 0.3
    result, check = compare(write_scene(tmp_path / "a.tif", sea), write_scene(tmp_path / "b.tif", original))
    assert result["forged"] is True
    assert get_center(check["findings"][0]) == pytest.approx((55, 55), abs=5)


def test_insertion_that_dominates_the_texture_is_flagged(tmp_path):
    original = np.full((128, 128, 4), 0.1, np.float32)
    original[96:, :48] = ORIGINAL[:32, :48]
    image = original.copy()
    image[8:72, 48:120] = ORIGINAL[100:164, 100:172]
    paths = [
        write_scene(tmp_path / name, values, scale=1e-4)
        for name, values in (("a.tif", image), ("b.tif", original))
    ]
    result, check = compare(*paths)
    assert result["forged"] is True
    assert check["findings"][0]["box"] == pytest.approx([48, 8, 120, 72], abs=8)


def test_partial_overlap_is_stated_and_overrules_nothing(tmp_path, reference):
    image = make_reflectance(128, 128, seed=1)
    image[:, :64], image[32:96, 80:120] = ORIGINAL[:128, -64:], 0.9
    scene = write_scene(tmp_path / "a.tif", image, origin=(ORIGIN[0] + 2160, ORIGIN[1]))
    (result,) = detect(scene, model=BrightnessDetector(), reference=reference)
    check = result["checks"][-1]
    assert (result["forged"], check["coverage"], check["findings"]) == (True, 0.5, [])
    assert "in the 50% of the scene that it covers" in check["summary"]


def test_original_overrules_alarms_that_it_shares(tmp_path):
    image = paste_clone(make_reflectance(128, 160), (40, 45), (118, 80))
    image[96:128, 16:48] = 0.9
    scene, original = (write_scene(tmp_path / name, image) for name in ("a.tif", "b.tif"))
    (result,) = detect(scene, model=BrightnessDetector(), reference=original, map=tmp_path / "map.tif")
    assert [check["score"] >= 0.5 for check in result["checks"]] == [True, True, False]
    assert (result["forged"], read_map(result["map"]).max()) == (False, 0)
    assert "overrules detector and copy-move" in result["note"]


def test_other_acquisition_gives_change_map_and_no_verdict(tmp_path, reference):
    image = ORIGINAL[CROP] + (make_reflectance(128, 128, seed=1) - ORIGINAL.mean(axis=(0, 1))) / 4
    image[EDIT] += 0.1
    scene = write_scene(tmp_path / "a.tif", image, origin=CROP_ORIGIN)
    result, check = compare(scene, reference)
    assert (result["forged"], check["score"], check["relation"]) == (None, None, "other_acquisition")
    assert "another acquisition" in result["reason"]
    for _ in range(2):  # A repeated call replaces both maps.
        (result,) = detect(scene, model=BrightnessDetector(), reference=reference, map=tmp_path / "map.tif")
    assert (result["forged"], read_map(result["map"]).max()) == (False, 0)
    change = read_map(tmp_path / "map.change.tif")
    assert result["checks"][-1]["change_map"] == str(tmp_path / "map.change.tif")
    assert change[EDIT].min() > 0.5 > change[90:].max()


def test_featureless_scene_is_not_confirmed(tmp_path, reference):
    scene = write_scene(tmp_path / "a.tif", np.full((128, 128, 4), 0.2), origin=CROP_ORIGIN, scale=1e-4)
    result, check = compare(scene, reference)
    assert (result["forged"], check["relation"]) == (None, "undetermined")


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (64, {"origin": (600_000, 5_000_000)}),
        (64, {"crs": "EPSG:32718"}),
        (64, {"origin": None}),
        (1, {"origin": None}),
        (3, {}),
    ],
)
def test_scene_without_overlap_says_so(tmp_path, reference, run_command, size, options):
    scene = write_scene(tmp_path / "a.tif", make_reflectance(size, size, seed=2), **options)
    run = run_command("detect", scene, "--checks", "reference", "--reference", reference, "--json")
    (result,) = json.loads(run.stdout)
    assert (run.exit_code, result["forged"], result["checks"][0]["relation"]) == (0, None, "no_overlap")
    assert "do not overlap" in result["reason"]


@pytest.mark.parametrize("option", ["map", "report"])
def test_output_never_replaces_reference(tmp_path, option):
    scene, original = (write_scene(tmp_path / name, ORIGINAL[CROP]) for name in ("a.tif", "b.tif"))
    content = original.read_bytes()
    with pytest.raises(InputError, match="is the input"):
        compare(scene, original, overwrite=True, **{option: original})
    assert original.read_bytes() == content
