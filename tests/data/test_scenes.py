"""Pipelines of scene crops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from model_cases import simulate_winter, write_pairs
from satzoo.data.pipeline import unwrap_input_errors
from satzoo.data.samplers import scenes as scene_samplers
from satzoo.data.samplers.scenes import SceneSampler
from satzoo.data.scenes import SceneDataModule
from satzoo.datasets.layouts import open_paired_dataset, open_scene_dataset
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.utils.errors import InputError


def take_batches(dataset, batch_count):
    return np.array(list(dataset.take(batch_count).as_numpy_iterator()))


def create_paired_source(directory, seed=1, rows=None):
    dataset = open_paired_dataset(directory / "summer", directory / "winter")
    module = SceneDataModule([dataset], None, crop_size=16, batch_size=4, flips="all", seed=seed)
    return module.create_train_source(rows)


@pytest.fixture
def opened_readers(monkeypatch):
    """The readers that datasets open during the test, each with an `is_closed` flag."""
    readers, open_item = [], SceneDataset.open_item

    def open_and_record(dataset, item):
        reader = open_item(dataset, item)
        close, reader.is_closed = reader.close, False
        reader.close = lambda: (close(), setattr(reader, "is_closed", True))
        readers.append(reader)
        return reader

    monkeypatch.setattr(SceneDataset, "open_item", open_and_record)
    return readers


@pytest.mark.parametrize(
    ("flips", "orientation_count"), [("none", 1), ("horizontal", 2), ("both", 4), ("all", 8)]
)
def test_paired_tiles_any_flips_orient_both_scenes_alike(flips, orientation_count, tmp_path):
    write_pairs(tmp_path, count=1, shape=(16, 16))
    dataset = satzoo.data.paired_tiles(tmp_path / "summer", tmp_path / "winter", size=16, flips=flips)
    batches = take_batches(dataset, 10)
    np.testing.assert_allclose(batches[:, 1], simulate_winter(batches[:, 0]), atol=1e-6)
    assert len({crop.tobytes() for crop in batches[:, 0].reshape(80, -1)}) == orientation_count
    assert (dataset.spec.band_names, dataset.spec.domains) == (RGBN, ("summer", "winter"))


def test_paired_tiles_shifted_grid_and_reordered_bands_are_aligned(tmp_path):
    scene = make_reflectance(60, 60)
    write_scene(tmp_path / "a" / "Lac Léman.tif", scene[:50, :50])
    write_scene(
        tmp_path / "b" / "lac léman.TIFF",
        scene[7:, 3:, ::-1],
        "nir,blue,green,red",
        origin=(500_030, 5_199_930),
    )
    batches = take_batches(satzoo.data.paired_tiles(tmp_path / "a", tmp_path / "b", size=16), 3)
    np.testing.assert_array_equal(batches[:, 0], batches[:, 1])


def test_batch_without_cache_depends_on_seed_and_step_only(tmp_path, monkeypatch):
    source = create_paired_source(write_pairs(tmp_path, count=5))
    expected = [source.get_batch(step) for step in range(8)]
    monkeypatch.setattr(scene_samplers, "CACHE_BYTES", 0)
    monkeypatch.setattr(scene_samplers, "MAX_IDLE_READERS", 2)
    uncached_source = create_paired_source(tmp_path)
    np.testing.assert_array_equal([uncached_source.get_batch(step) for step in range(5, 8)], expected[5:])
    assert not np.array_equal(create_paired_source(tmp_path, seed=2).get_batch(0), expected[0])


def test_source_with_rows_returns_those_rows_of_the_global_batch(tmp_path):
    global_batch = create_paired_source(write_pairs(tmp_path)).get_batch(7)
    shard = create_paired_source(tmp_path, rows=range(2, 4)).get_batch(7)
    np.testing.assert_array_equal(np.stack(shard), np.stack(global_batch)[:, 2:])


def test_sampler_shared_by_threads_matches_serial_sampling(tmp_path, monkeypatch, opened_readers):
    write_pairs(tmp_path, count=3)
    monkeypatch.setattr(scene_samplers, "CACHE_BYTES", 0)
    monkeypatch.setattr(scene_samplers, "MAX_IDLE_READERS", 2)
    sampler = SceneSampler(open_paired_dataset(tmp_path / "summer", tmp_path / "winter"), 16, "all")

    def sample_with_seed(seed):
        return sampler.sample_crop(np.random.default_rng(seed))

    with ThreadPoolExecutor(6) as executor:
        actual = list(executor.map(sample_with_seed, range(60)))
    np.testing.assert_array_equal(actual, list(map(sample_with_seed, range(60))))
    assert sum(not reader.is_closed for reader in opened_readers) == 2


def test_single_tiles_corner_is_sampled_as_often_as_center(tmp_path):
    scene = np.full((64, 64, 2), 0.1)
    scene[0, 0, 0] = scene[32, 32, 1] = 0.9
    write_scene(tmp_path / "a.tif", scene)
    batches = take_batches(satzoo.data.single_tiles(tmp_path, size=16, batch_size=500), 10)
    corner_count, center_count = (batches > 0.5).sum(axis=(0, 1, 2, 3))
    assert corner_count == pytest.approx(center_count, rel=0.25)


def test_unpaired_tiles_scenes_of_any_size_are_equally_likely(tmp_path):
    scenes = (("a/small", 0.1, 16), ("a/large", 0.2, 200), ("a/tiny", 0.3, 8), ("b/only", 0.5, 20))
    for name, reflectance, size in scenes:
        write_scene(tmp_path / f"{name}.tif", np.full((size, size, 4), reflectance))
    dataset = satzoo.data.unpaired_tiles(tmp_path / "a", tmp_path / "b", size=16, batch_size=50)
    batches = take_batches(dataset, 10)
    assert batches[:, 0].mean() == pytest.approx(0.15, abs=0.01)
    assert batches[:, 0].max() == pytest.approx(0.2)
    np.testing.assert_allclose(batches[:, 1], 0.5)


@pytest.mark.parametrize("pattern", ["triangle", "scattered"])
def test_single_tiles_nodata_is_absent_from_batches(pattern, tmp_path):
    valid = (
        np.tri(64, dtype=bool) if pattern == "triangle" else np.random.default_rng(0).random((64, 64)) > 0.1
    )
    write_scene(tmp_path / "a.tif", make_reflectance(64, 64), nodata=0, valid=valid)
    assert take_batches(satzoo.data.single_tiles(tmp_path, size=16), 5).min() >= 0.0199


def test_sampler_large_dataset_opens_only_sampled_files(tmp_path, opened_readers):
    first_path = write_scene(tmp_path / "0.tif", make_reflectance(16, 16))
    for index in range(1, 3000):
        (tmp_path / f"{index}.tif").hardlink_to(first_path)
    sampler, rng = SceneSampler(open_scene_dataset(tmp_path), 16, "none"), np.random.default_rng(0)
    for _ in range(40):
        sampler.sample_crop(rng)
    assert len(opened_readers) <= 40
    assert sum(not reader.is_closed for reader in opened_readers) == scene_samplers.MAX_IDLE_READERS


@pytest.mark.parametrize(
    ("size", "reflectance", "cause"), [(8, 0.1, "smaller than a crop"), (32, 0, "too few valid")]
)
def test_single_tiles_unusable_scenes_raise_immediately(size, reflectance, cause, tmp_path):
    write_scene(tmp_path / "a.tif", np.full((size, size, 4), reflectance), nodata=0)
    with pytest.raises(InputError, match=cause):
        satzoo.data.single_tiles(tmp_path, size=16)


def test_unwrap_input_errors_file_emptied_later_is_named(tmp_path):
    for index in range(6):
        write_scene(tmp_path / f"{index}.tif", make_reflectance(16, 16))
    dataset = satzoo.data.single_tiles(tmp_path, size=16, batch_size=1).map(lambda images: images)
    for index in range(6):
        (tmp_path / f"{index}.tif").write_bytes(b"")
    with pytest.raises(InputError, match=r"\d\.tif"), unwrap_input_errors():
        take_batches(dataset, 50)


def test_single_tiles_validation_split_is_fixed_and_disjoint(tmp_path):
    write_scene(tmp_path / "a.tif", np.broadcast_to(np.arange(1, 201)[:, None] / 1000, (50, 200, 4)))
    training, validation = (
        satzoo.data.single_tiles(tmp_path, size=40, split=split) for split in ("train", "validation")
    )
    assert take_batches(training, 30).max() == pytest.approx(0.170)
    assert take_batches(validation, 99).min() == pytest.approx(0.171)
    np.testing.assert_array_equal(take_batches(validation, 99), take_batches(validation, 16))
