"""`translate`: windowing, nodata, masks, and preservation of the input's format."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

import satzoo
from imagery import RGBN, make_reflectance, write_numbers, write_scene
from model_cases import create_small_model, perturb_weights
from providers import SCENE_WRITERS
from satzoo.artifacts.predictors import open_predictor
from satzoo.inference.windows import predict_image
from satzoo.rasters import open_raster


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    model = perturb_weights(create_small_model("pix2pix", RGBN))
    model.normalizers[1].mean.assign([1.5] * 4)  # Keeps the output positive, so unsigned files can store it.
    return satzoo.export(model, tmp_path_factory.mktemp("exported") / "perturbed")


@pytest.fixture(scope="module")
def predictor(export):
    return open_predictor(export)


def read_numbers(path):
    with rasterio.open(path) as dataset:
        return dataset.read().astype(int)


def read_rgbn(path):
    with open_raster(path) as scene:
        return scene.read(bands=scene.find_bands(RGBN))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([16, 30, 64]), st.integers(0, 3))
def test_translate_any_window_size_equals_whole_scene(
    predictor, tmp_path_factory, height, width, window_size, nodata_level
):
    directory, valid = tmp_path_factory.mktemp("windows"), np.ones((height, width), bool)
    if nodata_level:
        noise = make_reflectance(height + 9, width + 9, 1, nodata_level)[:height, :width, 0]
        valid = noise > 0.07 + 0.01 * nodata_level
        valid[0, 0] = True
    scene = write_scene(
        directory / "in.tif", make_reflectance(height, width), "auto", "int16", nodata=-9999, valid=valid
    )
    actual = read_rgbn(satzoo.translate(predictor, scene, directory / "out.tif", window_size=window_size))
    expected = predict_image(predictor, read_rgbn(scene))
    assert np.abs(actual.reflectance - expected)[valid].max() <= 0.6e-4
    np.testing.assert_array_equal(actual.valid, valid)


def test_translate_command_preserves_profile_and_unused_bands(export, tmp_path, run_command):
    reflectance, valid = make_reflectance(70, 600, bands=5), np.ones((70, 600), bool)
    output = tmp_path / "out.tif"
    valid[:20, 500:] = False
    scene = write_scene(
        tmp_path / "in.tif",
        reflectance[..., [2, 4, 3, 1, 0]],
        "B02,B11,B08,B03,B04",
        scale=1e-4,
        offset=-0.1,
        nodata=0,
        valid=valid,
    )
    assert run_command("translate", export.parent, scene, output).exit_code == 0
    with rasterio.open(scene) as before, rasterio.open(output) as after:
        for name in ("crs", "transform", "dtypes", "descriptions", "scales", "offsets", "nodata"):
            assert getattr(after, name) == getattr(before, name)
        np.testing.assert_array_equal(after.read(2), before.read(2))
        np.testing.assert_array_equal(after.read(1) == 0, ~valid)
        assert after.tags()["SATZOO_MODEL"] == "perturbed"
    expected = satzoo.load(export)(reflectance[None, ..., :4])[0]
    np.testing.assert_allclose(read_rgbn(output).reflectance[:, :400], expected[:, :400], atol=1e-4)


def test_translate_command_newline_in_output_name_is_escaped(export, tmp_path, run_command):
    run = run_command(
        "translate", export, write_scene(tmp_path / "in.tif", make_reflectance(8, 8)), tmp_path / "a\nb.tif"
    )
    assert run.stdout == f"{tmp_path}/a\\nb.tif\n"


@pytest.mark.parametrize("source_format", SCENE_WRITERS)
def test_translate_any_source_format_gives_same_reflectance(source_format, predictor, tmp_path):
    reflectance = make_reflectance(48, 60)
    (tmp_path / "in").mkdir()
    path, options = SCENE_WRITERS[source_format](tmp_path / "in", reflectance)
    output = satzoo.translate(predictor, path, tmp_path / "out.tif", **vars(options))
    expected = predictor(image=reflectance[None])["generated"][0]
    assert expected.min() > 0
    np.testing.assert_allclose(read_rgbn(output).reflectance, expected, atol=1e-4)


def test_translate_values_of_masked_pixels_do_not_affect_output(predictor, tmp_path):
    valid, outputs = np.tri(50, 50, 10, dtype=bool), []
    for value in (0, 5):
        image = np.where(valid[..., None], make_reflectance(50, 50), value)
        scene = write_scene(tmp_path / f"{value}.tif", image, valid=valid)
        outputs.append(
            read_numbers(satzoo.translate(predictor, scene, tmp_path / f"out{value}.tif"))[:, valid]
        )
    np.testing.assert_array_equal(*outputs)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_translate_undeclared_zero_border_equals_declared_nodata(dtype, predictor, tmp_path):
    valid, outputs = np.tri(64, 64, 20, dtype=bool), []
    for nodata in (None, 0):
        image = make_reflectance(64, 64) * valid[..., None]
        scene = write_scene(tmp_path / f"{nodata}.tif", image, dtype=dtype, nodata=nodata)
        with rasterio.open(satzoo.translate(predictor, scene, tmp_path / f"out{nodata}.tif")) as dataset:
            outputs.append(dataset.read())
    np.testing.assert_array_equal(outputs[0].any(axis=0), valid)
    np.testing.assert_array_equal(*outputs)


def test_translate_constant_image_has_no_edge_at_nodata(predictor, tmp_path):
    image, valid = np.full((64, 64, 4), 0.3, np.float32), np.tri(64, 64, dtype=bool)
    scene = write_scene(tmp_path / "in.tif", image, scale=1e-4, nodata=0, valid=valid)
    actual = read_rgbn(satzoo.translate(predictor, scene, tmp_path / "out.tif")).reflectance
    np.testing.assert_allclose(actual[valid], predictor(image=image[None])["generated"][0][valid], atol=1e-4)


@pytest.mark.parametrize("mask_format", ["raster", "geojson"])
def test_translate_with_mask_changes_only_masked_pixels(mask_format, predictor, tmp_path):
    scene, mask = write_scene(tmp_path / "in.tif", make_reflectance(90, 90)), np.zeros((90, 90), bool)
    mask[10:30, 40:70] = True
    mask_path = write_numbers(tmp_path / "mask.tif", mask[None].astype("uint8"))
    if mask_format == "geojson":
        corners = ((40, 10), (70, 10), (70, 30), (40, 30), (40, 10))
        ring = [(500_000 + 10 * x, 5_200_000 - 10 * y) for x, y in corners]
        crs, mask_path = {"type": "name", "properties": {"name": "EPSG:32633"}}, tmp_path / "mask.geojson"
        mask_path.write_text(json.dumps({"type": "Polygon", "coordinates": [ring], "crs": crs}))
    unmasked = read_numbers(satzoo.translate(predictor, scene, tmp_path / "a.tif", window_size=32))
    masked = read_numbers(
        satzoo.translate(predictor, scene, tmp_path / "b.tif", mask=mask_path, window_size=32)
    )
    np.testing.assert_array_equal(masked, np.where(mask, unmasked, read_numbers(scene)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("MODEL missing.tif out.tif", "missing.tif"),
        ("MODEL unnamed.tif out.tif", "--bands"),
        ("MODEL nodata.tif out.tif", "no valid pixel"),
        ("MODEL unscaled.tif out.tif", "--scale"),
        ("MODEL partial.tif out.tif", "truncated"),
        ("MODEL in.tif in.tif --overwrite", "input"),
        ("MODEL in.tif nodata.tif", "--overwrite"),
        ("MODEL in.tif out.jpg", "lossy"),
        ("MODEL in.tif in.tif/out.tif", "inside the input"),
        ("MODEL in.tif zero.tif --mask zero.tif --overwrite", "zero.tif"),
        ("MODEL in.tif out.tif --mask zero.tif", "no valid pixel inside --mask zero.tif"),
        ("missing/model in.tif out.tif", "does not exist"),
        ("custom in.tif out.tif", "./custom"),
        ("./custom in.tif out.tif", "not a satzoo model"),
        ("partial.tflite in.tif out.tif", "corrupt"),
    ],
)
def test_translate_command_invalid_input_fails_without_changing_files(
    arguments, message, export, run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    reflectance = make_reflectance(40, 40)
    Path("partial.tif").write_bytes(write_scene("in.tif", reflectance).read_bytes()[:5000])
    Path("partial.tflite").write_bytes((export / "model.tflite").read_bytes()[:5000])
    write_scene("unnamed.tif", reflectance, None)
    write_scene("nodata.tif", 0 * reflectance, nodata=0)
    write_scene("unscaled.tif", 1e4 * reflectance, dtype="float32")
    write_numbers("zero.tif", np.zeros((1, 40, 40), "uint8"))
    Path("custom").mkdir()

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    expected_files = read_files()
    run = run_command("translate", *[export if word == "MODEL" else word for word in arguments.split()])
    assert run.exit_code == 1
    assert message in run.stderr
    assert len(run.stderr.splitlines()) <= 2
    assert read_files() == expected_files


def test_translate_standalone_tflite_file_runs_silently_without_tensorflow(export, tmp_path):
    model = shutil.copy(export / "model.tflite", tmp_path)
    scene, output = write_scene(tmp_path / "in.tif", make_reflectance(30, 30)), tmp_path / "out.tif"
    script = (
        "import sys; from satzoo.cli import main; main(['translate', *sys.argv[1:]], standalone_mode=False);"
        "print('tensorflow' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, model, scene, output], capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == (f"{output}\nFalse\n", "")
    keras_output = satzoo.translate(satzoo.load(export), scene, tmp_path / "keras.tif")
    assert np.abs(read_numbers(output) - read_numbers(keras_output)).max() <= 1
