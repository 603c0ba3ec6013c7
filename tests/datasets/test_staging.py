"""Resumption, replacement and locking of dataset directories, tested through `tile`."""

import json
import os
import shutil
from itertools import count

import filelock
import pytest

from imagery import make_reflectance, write_scene
from satzoo.datasets.manifest import read_dataset_provenance, read_manifest
from satzoo.datasets.tiling import writer
from satzoo.datasets.tiling.staging import find_completed_dataset, open_staging_area
from satzoo.utils.errors import InputError
from satzoo.workflows.tile import tile

REFLECTANCE = make_reflectance(64, 64)
TRAIN_ONLY = {"size": 32, "splits": (1, 0, 0)}
USER_FILES = {
    "notes.txt": b"notes",
    ".git/config": b"config",
    "labels/train/a.geojson": b"labels",
    "train/images/a_r00000_c00000.txt": b"tile labels",
    "train/images/b_r00000_c00000.tif": b"raster",
}


@pytest.fixture
def scene_path(tmp_path):
    return write_scene(tmp_path / "a.tif", REFLECTANCE)


def read_files(directory):
    paths = filter(os.path.isfile, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_user_files(directory):
    for name, content in USER_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def snapshot_each_change(monkeypatch, directory, snapshot_root):
    """Copy `directory` before each rename or deletion, which gives the states that SIGKILL can leave."""
    snapshot_indexes = count()

    def wrap_operation(operation):
        def run_operation(*args, **kwargs):
            shutil.copytree(directory, snapshot_root / str(next(snapshot_indexes)))
            return operation(*args, **kwargs)

        return run_operation

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, wrap_operation(getattr(os, name)))


def test_interrupted_job_resumes_to_identical_dataset(tmp_path, monkeypatch):
    sources = {
        "summer": write_scene(tmp_path / "s.tif", REFLECTANCE),
        "winter": write_scene(tmp_path / "w.tif", REFLECTANCE[::-1]),
    }
    tile(sources, tmp_path / "uninterrupted", **TRAIN_ONLY)
    write_copy, written_paths = writer.write_copy, []

    def interrupt_third_pair(raster, window, bands, path):
        written_paths.append(path)
        if len(written_paths) == 6:
            path.with_name("incomplete.tif").write_bytes(b"II*")
            raise KeyboardInterrupt
        write_copy(raster, window, bands, path)

    monkeypatch.setattr(writer, "write_copy", interrupt_third_pair)
    with pytest.raises(KeyboardInterrupt):
        tile(sources, tmp_path / "out", **TRAIN_ONLY)
    assert not (tmp_path / "out").exists()
    with (tmp_path / ".out.partial/journal.jsonl").open("a") as journal:
        journal.write('{"key": "trunc')
    with pytest.raises(InputError, match="started with other settings"):
        tile(sources, tmp_path / "out", size=16)

    tile(sources, tmp_path / "out", **TRAIN_ONLY)
    assert len(written_paths) == 6 + 4
    assert read_files(tmp_path / "out") == read_files(tmp_path / "uninterrupted")
    assert list(tmp_path.glob(".*")) == []


def test_different_dataset_is_replaced_only_with_overwrite(scene_path, tmp_path):
    output_directory = tmp_path / "out"
    manifest = tile(scene_path, output_directory, **TRAIN_ONLY)
    assert tile(scene_path, output_directory, **TRAIN_ONLY) == manifest == read_manifest(output_directory)
    write_scene(scene_path, REFLECTANCE[:32])
    with pytest.raises(InputError, match="--overwrite"):
        tile(scene_path, output_directory, **TRAIN_ONLY)
    tile(scene_path, output_directory, overwrite=True, size=32, splits=(0, 0, 1))
    assert len(list(output_directory.rglob("*.tif"))) == 2
    assert sorted(path.name for path in output_directory.iterdir()) == ["manifest.json", "test"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_kill_at_any_step_keeps_user_files_and_rerun_completes(scene_path, tmp_path, monkeypatch, overwrite):
    new_settings = {"size": 32, "splits": (1, 0, 0), "limit": 1, "keep_bands": "red"}
    tile(scene_path, tmp_path / "expected", **new_settings)
    user_files = USER_FILES if overwrite else {}
    expected_files = read_files(tmp_path / "expected") | user_files
    output_directory = tmp_path / "work/out"
    if overwrite:
        tile(scene_path, output_directory, limit=2, **TRAIN_ONLY)
        write_user_files(output_directory)
    old_files = read_files(output_directory)

    with monkeypatch.context() as patch:
        snapshot_each_change(patch, output_directory.parent, tmp_path / "snapshots")
        tile(scene_path, output_directory, overwrite=overwrite, **new_settings)

    assert read_files(output_directory) == expected_files
    snapshots = list((tmp_path / "snapshots").iterdir())
    assert len(snapshots) > 5
    for snapshot in snapshots:
        files = read_files(snapshot / "out")
        assert {name: files[name] for name in user_files} == user_files
        if files not in (old_files, expected_files):
            with pytest.raises(InputError, match="incomplete"):
                read_dataset_provenance(snapshot / "out")
        tile(scene_path, snapshot / "out", overwrite=overwrite, **new_settings)
        assert read_files(snapshot / "out") == expected_files
        assert [path.name for path in snapshot.iterdir()] == ["out"]


@pytest.mark.parametrize("conflict_name", ["train/images/a_r00000_c00032.tif", "test"])
def test_overwrite_with_user_file_at_new_path_changes_nothing(scene_path, tmp_path, conflict_name):
    output_directory = tmp_path / "out"
    tile(scene_path, output_directory, limit=1, **TRAIN_ONLY)
    (output_directory / conflict_name).write_text("user data")
    expected_files = read_files(output_directory)
    splits = {conflict_name.partition("/")[0]: 1}
    with pytest.raises(InputError, match=f"{conflict_name}, which satzoo did not write"):
        tile(scene_path, output_directory, size=32, splits=splits, overwrite=True)
    assert read_files(output_directory) == expected_files


def test_overwrite_deletes_nothing_outside_dataset(scene_path, tmp_path):
    output_directory, external_directory = tmp_path / "out", tmp_path / "external"
    manifest = tile(scene_path, output_directory, **TRAIN_ONLY)
    write_user_files(external_directory)
    (output_directory / "link").symlink_to(external_directory)
    external_paths = ["../external/notes.txt", "link/notes.txt", str(external_directory / "notes.txt")]
    for entry, path in zip(manifest.tiles, external_paths, strict=False):
        entry.path = path
    manifest.write(output_directory)
    tile(scene_path, output_directory, size=32, splits=(0, 0, 1), overwrite=True)
    assert read_files(external_directory) == USER_FILES
    assert (output_directory / "link").is_symlink()


@pytest.mark.parametrize(
    ("output_name", "message"),
    [
        ("in/a.tif", "contains the input"),
        ("in", "contains the input"),
        ("app", "not a satzoo dataset"),
        ("corrupt", "corrupt"),
    ],
)
def test_overwrite_of_other_content_is_rejected(tmp_path, output_name, message):
    scene_path = write_scene(tmp_path / "in/a.tif", REFLECTANCE)
    for name, fields in {"app": {"name": "satzoo-dataset"}, "corrupt": {"format": "satzoo-dataset"}}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "manifest.json").write_text(json.dumps(fields))
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match=message):
        tile(scene_path, tmp_path / output_name, overwrite=True, **TRAIN_ONLY)
    assert read_files(tmp_path) == expected_files


def test_output_inside_source_is_rejected(scene_path, tmp_path):
    with pytest.raises(InputError, match="is inside it"):
        tile(scene_path.parent, tmp_path / "tiles", **TRAIN_ONLY)


def test_second_job_during_build_is_rejected(scene_path, tmp_path):
    with filelock.FileLock(tmp_path / ".out.partial/lock"), pytest.raises(InputError, match="Another satzoo"):
        tile(scene_path, tmp_path / "out", **TRAIN_ONLY)


def test_job_that_starts_before_another_publishes_is_rejected(scene_path, tmp_path):
    output_directory = tmp_path / "out"
    assert find_completed_dataset(output_directory, "second", overwrite=False) is None
    manifest = tile(scene_path, output_directory, **TRAIN_ONLY)
    with pytest.raises(InputError, match="exists"), open_staging_area(output_directory, "second", False):
        pass
    assert read_manifest(output_directory) == manifest
    assert list(tmp_path.glob(".*")) == []


def test_files_created_in_output_during_build_are_kept(scene_path, tmp_path, monkeypatch):
    write_copy = writer.write_copy

    def write_tile_and_user_files(*args):
        write_copy(*args)
        write_user_files(tmp_path / "out")

    monkeypatch.setattr(writer, "write_copy", write_tile_and_user_files)
    with pytest.raises(InputError, match="exists"):
        tile(scene_path, tmp_path / "out", **TRAIN_ONLY)
    assert read_files(tmp_path / "out") == USER_FILES
