"""`remove` and `evaluate_removal`, end to end."""

import json

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image, ImageOps
from rasterio.windows import Window
from scipy.ndimage import uniform_filter

import satzoo
from imagery import make_reflectance, write_numbers, write_scene
from model_cases import MODEL_CASES, create_small_model, perturb_weights
from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import open_predictor
from satzoo.datasets.annotations import read_annotations
from satzoo.inference.removal import plan, render_image
from satzoo.inference.removal.targets import RemovalTarget
from satzoo.inference.windows import list_scene_windows
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError
from satzoo.utils.resources import get_resource_directory
from satzoo.workflows import remove as remove_workflow

SMALL_RECIPE_OVERRIDES = {
    "train.steps": 3,
    **{f"model.{key}": value for key, value in MODEL_CASES["pix2pixhd"].model_kwargs.items()},
}
BOX, OBJECT, SHADOW = (60, 40, 76, 52), np.s_[40:52, 60:76], np.s_[52:57, 60:76]
RGB = ("red", "green", "blue")


class StubRemover:
    """A removal model that outputs the coarse color channels of its feature image."""

    def __init__(self, bands=(None,) * 4):
        fields = {"task": "remove", "data_kind": "single", "features": "canny", "halo": 0, "stride": 1}
        self.card = Card(name="stub_remover", method="none", bands=bands, **fields)

    def __call__(self, image):
        return {"generated": image[..., -len(self.card.bands) :]}


class StubInpainter:
    """A splice model that fills the mask with a third of the brightest unmasked value."""

    card = Card(name="stub", method="none", bands=RGB, task="splice", data_kind="single", halo=64, stride=1)

    def __call__(self, image, mask, seed):
        return {"generated": np.where(mask > 0, (image * (1 - mask)).max() / 3, image)}


class StubObjectDetector:
    """An object detector that outputs a 16 px box at the center of each bright square."""

    def __init__(self):
        fields = {"task": "find_objects", "data_kind": "boxes", "classes": ("car",), "halo": 0, "stride": 1}
        self.card = Card(name="stub_detector", method="none", bands=("red",), **fields)

    def __call__(self, image):
        heatmap = uniform_filter((image > 0.7).astype(np.float32), (1, 15, 15, 1)) ** 4
        return {"centres": heatmap, "boxes": np.zeros((*image.shape[:3], 4)) + np.log([1, 1, 16, 16])}


@pytest.fixture
def scene(tmp_path):
    image, valid = make_reflectance(96, 130), np.ones((96, 130), bool)
    image[OBJECT], image[SHADOW], valid[:44, 77:] = 0.9, 0.02, False
    return write_scene(tmp_path / "in.tif", image, scale=1e-4, offset=-0.1, nodata=0, valid=valid)


def read_numbers(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def make_8_bit_numbers(object_color):
    """Return uint8 [C, 96, 130] with values below 160, and an object of `object_color` in BOX."""
    numbers = (255 * make_reflectance(96, 130, len(object_color))).astype("uint8")
    numbers[OBJECT] = object_color
    return numbers.transpose(2, 0, 1)


def write_parking_lot(directory, crowd_flags):
    """Write an image with four 16 px cars and its COCO file, in which `iscrowd` is `crowd_flags`."""
    image, annotations = make_reflectance(96, 160, 3), []
    for index, (x, is_crowd) in enumerate(zip((16, 56, 96, 136), crowd_flags, strict=True)):
        image[40:56, x : x + 16] = 0.95
        annotations.append(
            {"id": index, "image_id": 1, "category_id": 1, "bbox": [x, 40, 16, 16], "iscrowd": is_crowd}
        )
    document = {
        "images": [{"id": 1, "file_name": "lot.tif", "width": 160, "height": 96}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": annotations,
    }
    (directory / "lot.json").write_text(json.dumps(document))
    return write_scene(directory / "lot.tif", image), directory / "lot.json"


def test_remove_command_trains_edits_only_mask_and_exports_reusable_model(scene, tmp_path, run_command):
    set_options = [f"--set={key}={value}" for key, value in SMALL_RECIPE_OVERRIDES.items()]
    output, truth, export = tmp_path / "out.tif", tmp_path / "truth.tif", tmp_path / "export"
    box_option = ["--box", ",".join(map(str, BOX))]
    run = run_command(
        "remove", scene, output, *box_option, "--mask-out", truth, "--keep", export, "--json", *set_options
    )
    mask, before, after = read_numbers(truth)[0] > 0, read_numbers(scene), read_numbers(output)
    assert json.loads(run.stdout)["pixels_replaced"] == mask.sum() < 1500
    assert mask[OBJECT].all()
    assert mask[SHADOW].all()
    assert not mask[:44, 77:].any()
    np.testing.assert_array_equal(after[:, ~mask], before[:, ~mask])
    np.testing.assert_allclose(after[:, mask].mean(axis=1), before[:, 60:].mean(axis=(1, 2)), rtol=0.15)
    with rasterio.open(scene) as source, rasterio.open(output) as result:
        for name in ("crs", "transform", "dtypes", "nodata", "descriptions", "scales", "offsets"):
            assert getattr(result, name) == getattr(source, name)
        assert result.tags()["DIGITAL_SOURCE_TYPE"].endswith("compositeWithTrainedAlgorithmicMedia")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "in.tif", "out.tif", "truth.tif"]

    assert open_predictor(export).card.coverage.bit_depth == 16
    assert (
        run_command("remove", scene, tmp_path / "reused.tif", *box_option, "--model", export).exit_code == 0
    )
    assert np.abs(read_numbers(tmp_path / "reused.tif").astype(int) - after).max() <= 1

    frozen_overrides = {"model.learning_rate": 1e-12, "train.steps": 1}
    satzoo.remove(scene, tmp_path / "tuned.tif", boxes=[BOX], start_from=export, overrides=frozen_overrides)
    assert np.abs(read_numbers(tmp_path / "tuned.tif").astype(int) - after).mean(where=mask) < 20


def test_remove_whole_image_in_windows_has_no_seams(tmp_path, monkeypatch):
    predictor = open_predictor(perturb_weights(create_small_model("pix2pixhd", features="canny")))
    source = write_scene(tmp_path / "in.tif", make_reflectance(150, 200), dtype="float32")
    monkeypatch.setattr(
        remove_workflow, "list_scene_windows", lambda *arguments: list_scene_windows(*arguments, 64)
    )
    satzoo.remove(source, tmp_path / "out.tif", boxes=[(0, 0, 2, 2)], model=predictor, whole=True)
    with open_raster(source) as before, open_raster(tmp_path / "out.tif") as after:
        assert np.abs(after.read().reflectance - render_image(predictor, before.read()))[70:].max() < 1e-4
        assert after.tags["DIGITAL_SOURCE_TYPE"].endswith("/trainedAlgorithmicMedia")


def test_remove_object_across_windows_is_removed_completely(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "WINDOW_SIZE", 64)
    monkeypatch.setattr(plan, "CONTEXT_MARGIN", 8)
    satzoo.remove(scene, tmp_path / "out.tif", boxes=[BOX], model=StubRemover())
    with open_raster(tmp_path / "out.tif") as after:
        assert after.read().reflectance[OBJECT].max() < 0.5


def test_remove_pixels_with_nodata_value_in_one_band_are_edited(tmp_path):
    source = write_numbers(tmp_path / "in.tif", make_8_bit_numbers((255, 0, 255)), RGB, nodata=0)
    satzoo.remove(source, tmp_path / "out.tif", boxes=[BOX], model=StubRemover(RGB))
    assert read_numbers(tmp_path / "out.tif").max() < 160


def test_remove_with_splice_model_generates_the_mask_and_hides_other_objects(tmp_path):
    before, output, truth = make_8_bit_numbers((250,) * 4), tmp_path / "out.tif", tmp_path / "truth.tif"
    before[:, 10:20, 10:20] = 250
    source = write_numbers(tmp_path / "in.tif", before, photometric="RGB", alpha="YES")
    satzoo.remove(source, output, boxes=[BOX, (10, 10, 20, 20)], model=StubInpainter(), mask_out=truth)
    after, mask = read_numbers(output), read_numbers(truth)[0] > 0
    np.testing.assert_allclose(after[:3, mask], before[:3, ~mask].max() / 3, atol=2)
    np.testing.assert_array_equal(after[:, ~mask], before[:, ~mask])
    assert after[3].max() < 160


@pytest.mark.parametrize("whole", [False, True])
def test_remove_rgb_model_also_inpaints_infrared_band_tagged_alpha(whole, tmp_path):
    before, output, truth = make_8_bit_numbers((250,) * 4), tmp_path / "out.tif", tmp_path / "truth.tif"
    source = write_numbers(tmp_path / "in.tif", before, photometric="RGB", alpha="YES")
    satzoo.remove(source, output, boxes=[BOX], model=StubRemover(RGB), mask_out=truth, whole=whole)
    after, mask = read_numbers(output), read_numbers(truth)[0] > 0
    assert after.max() < 160
    assert after[3, mask].std() > 0.5 * before[3, ~mask].std()
    np.testing.assert_array_equal(after[3, ~mask], before[3, ~mask])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_remove_exif_oriented_jpeg_uses_display_coordinates(orientation, tmp_path):
    stored = (255 * make_reflectance(96, 130, 3)).astype("uint8")
    stored[8:24, 16:32] = 250
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / "in.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "in.jpg") as image:
        displayed = np.array(ImageOps.exif_transpose(image))
    rows, columns = np.nonzero(displayed[..., 0] > 200)
    box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    satzoo.remove(tmp_path / "in.jpg", tmp_path / "out.png", boxes=[box], model=StubRemover(RGB))
    with Image.open(tmp_path / "out.png") as image:
        actual = np.array(ImageOps.exif_transpose(image))
    assert actual.max() < 160
    assert (np.abs(actual.astype(int) - displayed) <= 2).mean() > 0.9


def test_remove_class_keeps_objects_of_other_classes(tmp_path):
    sample, truth = get_resource_directory("data") / "samples/sierra", tmp_path / "truth.png"
    options = {"annotations": sample / "annotations.json", "classes": "Dead tree", "fill": "erase"}
    satzoo.remove(
        sample / "soaproot.png", tmp_path / "out.png", mask_out=truth, model=StubRemover(RGB), **options
    )
    labels = read_annotations(options["annotations"], sample / "soaproot.png")
    dead, alive = (labels.of_class(name).read(Window(0, 0, 400, 400)) for name in ("dead_tree", "tree"))
    mask = read_numbers(truth)[0] > 0
    assert mask[dead].all()
    assert alive.any()
    assert not mask[alive & ~dead].any()


def test_remove_command_crowd_regions_are_removed_and_counted_separately(tmp_path, run_command):
    image, annotations = write_parking_lot(tmp_path, [0, 0, 0, 1])
    options = ["--annotations", annotations, "--class", "car", "--model", "remover", "--ignore-coverage"]
    run = run_command("remove", image, tmp_path / "out.tif", *options)
    assert "3 object(s), and 1 region(s)" in run.stderr
    assert read_numbers(tmp_path / "out.tif").max() < 7000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "exactly one of --box"),
        (["--box", "5,5,5,9"], "is empty"),
        (["--box", "1,2,3"], "four numbers"),
        (["--box", "1,2,nan,4"], "is empty"),
        (["--box", "130,0,140,9"], "outside the image, which is 130 x 96"),
        (["--box", "100,0,120,20"], "only nodata"),
        (["--box", "-9,-9,999,1e30"], "no background"),
        (["--mask", "empty.tif"], "region is empty"),
        (["--annotations", "in.txt"], "used together"),
        (["--annotations", "in.txt", "--class", "plain"], "plane"),
        (["--box", "1,1,9,9", "--mask-out", "in.tif"], "input"),
        (["--box", "1,1,9,9", "--model", "vit", "--whole"], "Omit --whole"),
        (["--box", "1,1,9,9", "--model", "x", "--keep", "y"], "skips training"),
    ],
)
def test_remove_command_invalid_options_fail_before_training(
    scene, run_command, monkeypatch, options, message
):
    monkeypatch.chdir(scene.parent)
    monkeypatch.setattr(remove_workflow, "train_removal_model", None)
    write_scene("empty.tif", np.zeros((96, 130, 1)), dtype="uint8")
    (scene.parent / "in.txt").write_text("1 1 9 1 9 9 1 9 plane 0\n")
    run = run_command("remove", "in.tif", "out.tif", *options)
    assert run.exit_code == 1
    assert message in run.stderr
    assert sorted(path.name for path in scene.parent.iterdir()) == ["empty.tif", "in.tif", "in.txt"]


def test_evaluate_removal_counts_removed_and_retained_objects_but_no_crowd(tmp_path):
    result = satzoo.evaluate_removal(
        *write_parking_lot(tmp_path, [0, 1, 0, 0]),
        share=0.3,
        recipes=["pix2pix_removal"],
        features=["segmentation"],
        overrides={"train.steps": 2, "model.width": 4, "model.levels": 1},
        detector=StubObjectDetector(),
        report=tmp_path / "report.html",
    )
    scores, variant = result["scores"], "pix2pix segmentation"
    detections = [scores["object_detection"][column] for column in ("before", variant)]
    assert [(column["removed_found"], column["others_found"]) for column in detections] == [(1, 2), (0, 2)]
    local = scores["only_the_region_changed"][variant]
    whole = scores["regenerated_without_the_objects"][variant]
    assert local["mse_outside"] == 0 < local["mse"] < whole["mse"]
    assert local["ssim_outside"] == pytest.approx(1)
    html = (tmp_path / "report.html").read_text()
    assert html.count("data:image/png") == 2
    assert str(tmp_path) not in html


@pytest.mark.parametrize("classes", [(), "car"])
def test_evaluate_removal_only_crowd_regions_raises(classes, tmp_path):
    with pytest.raises(InputError, match="iscrowd"):
        satzoo.evaluate_removal(*write_parking_lot(tmp_path, [1, 1, 1, 1]), classes=classes)


def test_evaluate_removal_report_at_image_path_raises(tmp_path):
    image_path, annotation_path = write_parking_lot(tmp_path, [0, 0, 0, 0])
    with pytest.raises(InputError, match=image_path.name):
        satzoo.evaluate_removal(image_path, annotation_path, report=image_path, overwrite=True)


def test_removal_target_much_larger_enclosing_annotation_is_not_protected(scene):
    squares = {"ship": (20, 30), "harbor": (5, 90), "buoy": (31, 40)}
    lines = (f"{a} {a} {b} {a} {b} {b} {a} {b} {name} 0" for name, (a, b) in squares.items())
    scene.with_suffix(".txt").write_text("\n".join(lines))
    labels = read_annotations(scene.with_suffix(".txt"), scene)
    target = RemovalTarget.from_annotations(labels, labels.of_class("ship").objects)
    assert [label.class_name for label in target.protected] == ["buoy"]
    assert [label.class_name for label in target.retained] == ["harbor", "buoy"]
