import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagery import write_scene
from satzoo.datasets.forged import ForgedDataset
from satzoo.datasets.forged_manifest import Sample
from satzoo.datasets.layouts import open_scene_dataset
from satzoo.datasets.splits.grouped import split_grouped
from satzoo.datasets.splits.holdout import split_spatially
from satzoo.utils.errors import InputError


def write_coordinate_scene(path, row, column, height, width):
    """Write a scene whose two bands contain the global row and column of each pixel, plus 1."""
    coordinates = np.moveaxis(np.indices((height, width)), 0, -1) + np.array([row, column]) + 1
    write_scene(path, coordinates / 1e4, None, origin=(500_000 + 10 * column, 5_200_000 - 10 * row))


def split_directory(directory):
    (train,), (validation,) = split_spatially([open_scene_dataset(directory)], 0.2, crop_size=16)
    return train, validation


def read_coordinates(dataset):
    tiles = (pixels.reflectance.reshape(-1, 2) for _, pixels in dataset.iterate_tiles(512))
    return {pixel.tobytes() for tile in tiles for pixel in tile}


def create_forged_dataset(root, splits, location_count):
    samples = [
        Sample(path=f"{split}/{role}/{index}", split=split, role=role, source="", place=f"{split}{index}")
        for split in splits
        for index in range(location_count)
        for role in ("real", "fake")
    ]
    return ForgedDataset(root, samples, ("red",))


def get_location_ids(dataset, split):
    return {sample.place for sample in dataset.select(split)}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 90), st.integers(40, 90)), min_size=1, max_size=4)
)
def test_split_spatially_with_overlapping_scenes_is_disjoint(tmp_path_factory, footprints):
    directory = tmp_path_factory.mktemp("scenes")
    for index, (row, column, width) in enumerate(footprints):
        write_coordinate_scene(directory / f"{index}.tif", row, column, 20, width)
    train, validation = map(read_coordinates, split_directory(directory))
    assert train
    assert validation
    assert not train & validation


def test_split_spatially_with_many_tiles_keeps_dates_of_one_location_together(tmp_path):
    for index in range(40):
        for date in ("june", "july"):
            write_coordinate_scene(
                tmp_path / f"{date}{index}.tif", 1200 * (index // 8), 1200 * (index % 8), 16, 16
            )
    train, validation = map(read_coordinates, split_directory(tmp_path))
    assert not train & validation
    assert 4 * 256 <= len(validation) <= 16 * 256
    assert len(train) >= 20 * 256


def test_split_spatially_with_one_small_scene_raises(tmp_path):
    write_coordinate_scene(tmp_path / "a.tif", 0, 0, 20, 20)
    with pytest.raises(InputError, match=r"set data\.validation_share=0"):
        split_directory(tmp_path)


def test_split_spatially_with_two_domains_is_disjoint_across_domains(tmp_path):
    write_coordinate_scene(tmp_path / "a/overlapping.tif", 0, 0, 20, 100)
    write_coordinate_scene(tmp_path / "a/disjoint.tif", 50, 0, 20, 100)
    write_coordinate_scene(tmp_path / "b/overlapping.tif", 0, 50, 20, 100)
    splits = split_spatially([open_scene_dataset(tmp_path / name) for name in "ab"], 0.2, crop_size=16)
    train, validation = (set().union(*map(read_coordinates, datasets)) for datasets in splits)
    assert not train & validation
    assert len(validation) == 2 * 20 * 20


def test_split_spatially_with_nodata_holds_out_valid_columns(tmp_path):
    valid = np.broadcast_to(np.arange(200) < 100, (30, 200))
    write_scene(tmp_path / "a.tif", np.full((30, 200, 1), 0.1), nodata=0, valid=valid)
    train, validation = split_directory(tmp_path)
    assert next(train.iterate_tiles(512))[1].valid.sum() == 30 * 80
    assert next(validation.iterate_tiles(512))[1].valid.sum() == 30 * 20
    assert [pixels.valid.sum() for _, pixels in validation.iterate_tiles(30, max_tiles_per_item=1)] == [
        30 * 20
    ]


@pytest.mark.parametrize(("validation_fraction", "expected_count"), [(0, 0), (0.25, 3), (0.99, 9)])
def test_split_grouped_without_validation_split_holds_out_locations(
    tmp_path, validation_fraction, expected_count
):
    dataset = split_grouped(create_forged_dataset(tmp_path, ["all"], 10), validation_fraction)
    assert len(get_location_ids(dataset, "validation")) == expected_count
    assert len(get_location_ids(dataset, "train")) == 10 - expected_count


def test_split_grouped_with_validation_split_keeps_it_and_drops_test(tmp_path):
    dataset = split_grouped(create_forged_dataset(tmp_path, ["train", "validation", "test"], 2), 0.5)
    assert dataset.splits == {"train", "validation"}
    assert get_location_ids(dataset, "validation") == {"validation0", "validation1"}
