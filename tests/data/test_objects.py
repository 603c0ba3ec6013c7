"""Pipelines of crops with annotated objects."""

import numpy as np
import pytest

from imagery import make_reflectance, write_scene
from labelled import CLASSES, OBJECTS, draw_objects, write_coco
from satzoo.data import object_tiles
from satzoo.data.samplers import objects as object_samplers
from satzoo.data.samplers.objects import ObjectSampler
from satzoo.datasets.annotations.isaid import CLASS_BY_COLOR
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.datasets.splits.stratified import split_stratified
from satzoo.utils.errors import InputError


def write_png(path, image):
    write_scene(path, image, None, "uint8", origin=None)


def write_dota(root):
    write_png(root / "images" / "P1.png", draw_objects(make_reflectance(64, 80, 3), OBJECTS))
    (root / "labelTxt").mkdir()
    (root / "labelTxt" / "P1.txt").write_text("2 4 18 4 18 14 2 14 plane 0\n20 12 28 12 28 30 20 30 ship 0")
    return root


def write_isaid(root):
    write_png(root / "P1.png", draw_objects(make_reflectance(64, 80, 3), OBJECTS))
    color_by_class, mask = {name: color for color, name in CLASS_BY_COLOR.items()}, np.zeros((64, 80, 3))
    for class_index, x0, y0, x1, y1 in OBJECTS.astype(int):
        mask[y0:y1, x0:x1] = color_by_class[CLASSES[class_index]]
    for mask_kind in ("color", "id"):
        write_png(root / f"P1_instance_{mask_kind}_RGB.png", mask / 255)
    return root


@pytest.mark.parametrize("write_dataset", [write_coco, write_dota, write_isaid])
def test_object_tiles_rotated_and_zoomed_boxes_enclose_their_objects(write_dataset, tmp_path):
    dataset = object_tiles(write_dataset(tmp_path), size=160, batch_size=12)
    assert dataset.classes == dataset.spec.classes == CLASSES
    assert dataset.spec.band_names == ("red", "green", "blue")
    for image, objects in zip(*next(dataset.as_numpy_iterator()), strict=True):
        brightness = image.mean(axis=-1)
        rows, columns = np.nonzero(brightness > (brightness.max() + np.median(brightness)) / 2)
        expected_box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(objects[objects[:, 0] == 0][0, 1:], expected_box, atol=1.6)


def sample_box_sizes(directory):
    sampler = ObjectSampler(LabeledImageDataset.open(directory), ["plane"], 160, "all", augment=False)
    _, objects = sampler.sample_batch(20, np.random.default_rng(0))
    return {tuple(size) for size in (objects[:, 0, 3:] - objects[:, 0, 1:3]).round().tolist()}


def test_sampler_with_polygons_rotates_by_any_angle(tmp_path):
    assert len(sample_box_sizes(write_coco(tmp_path, outlines=True))) > 4


def test_sampler_with_boxes_only_rotates_by_right_angles(tmp_path):
    assert sample_box_sizes(write_coco(tmp_path, outlines=False)) == {(16, 10), (10, 16)}


@pytest.mark.parametrize(("object_count", "padded_count"), [(2, 8), (8, 8), (9, 16), (17, 32)])
def test_sampler_object_lists_are_padded_to_a_power_of_two(object_count, padded_count, tmp_path):
    (write_dota(tmp_path) / "labelTxt/P1.txt").write_text("2 4 18 4 18 14 2 14 plane 0\n" * object_count)
    sampler = ObjectSampler(LabeledImageDataset.open(tmp_path), ["plane"], 160, "none", augment=False)
    _, objects = sampler.sample_batch(1, np.random.default_rng(0))
    assert objects[0, :, 0].tolist() == [0] * object_count + [-1] * (padded_count - object_count)


def test_sampler_without_cache_returns_the_same_crops(tmp_path, monkeypatch):
    dataset = LabeledImageDataset.open(write_coco(tmp_path))

    def sample_images():
        return ObjectSampler(dataset, CLASSES, 32, "all", augment=True).sample_batch(
            4, np.random.default_rng(0)
        )[0]

    expected = sample_images()
    monkeypatch.setattr(object_samplers, "CACHE_BYTES", 0)
    np.testing.assert_array_equal(sample_images(), expected)


def test_split_stratified_holds_out_whole_images(tmp_path):
    splits = split_stratified(LabeledImageDataset.open(write_coco(tmp_path)), 1 / 3, CLASSES)
    train_paths, validation_paths = ({image.path for image in split.images} for split in splits)
    assert (len(train_paths), len(validation_paths), len(train_paths | validation_paths)) == (4, 2, 6)


def test_object_tiles_invalid_input_is_named(tmp_path):
    write_dota(tmp_path)
    with pytest.raises(InputError, match=r"'shp'.*'ship'"):
        object_tiles(tmp_path, classes=["shp"])
    with pytest.raises(InputError, match="too few images"):
        object_tiles(tmp_path, split="train")
    write_png(tmp_path / "images" / "P2.png", make_reflectance(8, 8, 3))
    with pytest.raises(InputError, match=r"P2\.png"):
        object_tiles(tmp_path)
