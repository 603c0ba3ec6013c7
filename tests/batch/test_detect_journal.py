"""A repeated `detect` on a directory."""

import os
import stat
from pathlib import Path

import pytest

import satzoo
from batches import parse_jsonl, read_outputs, write_scenes
from satzoo.batch.journal import open_cached_journal
from satzoo.inference.detection.runner import DetectionRunner
from satzoo.reports import detection_results

OPTIONS = {"model": "detector_rgbn", "outliner": None, "checks": "detector"}


@pytest.fixture(autouse=True)
def checked_names(tmp_path, monkeypatch):
    """Return the list of the names of the scenes that have been checked."""
    names, detect_scene = [], DetectionRunner.detect_scene

    def record_scene(runner, scene_input, *arguments):
        names.append(scene_input.path.stem)
        return detect_scene(runner, scene_input, *arguments)

    monkeypatch.setattr(DetectionRunner, "detect_scene", record_scene)
    monkeypatch.setenv("SATZOO_CACHE_DIR", str(tmp_path / "cache"))
    return names


def test_rerun_without_outputs_prints_same_lines_and_checks_only_changed_scene(checked_names, run_command):
    write_scenes("in")
    first, second = (run_command("detect", "in", "--jsonl") for _ in range(2))
    assert (second.stdout, checked_names) == (first.stdout, ["a", "b", "c"])
    write_scenes("in", "c")  # It now has the pixels of `a`.
    scores = [result["score"] for result in parse_jsonl(run_command("detect", "in", "--jsonl").stdout)]
    assert (scores[2], checked_names[3:]) == (scores[0], ["c"])
    assert stat.S_IMODE(Path("cache/journals").stat().st_mode) == 0o700


@pytest.mark.parametrize("change", [{"scale": 9e-5}, {"overwrite": True}, {"regions": "a.json"}])
def test_other_options_check_every_scene_again(checked_names, change):
    write_scenes("in", "ab")
    satzoo.detect("in", **OPTIONS)
    satzoo.detect("in", **OPTIONS | change)
    assert checked_names == ["a", "b"] * 2


def test_rerun_writes_same_report_and_checks_only_scenes_without_map_or_with_preview(
    checked_names, monkeypatch
):
    monkeypatch.setattr(detection_results, "MAX_PREVIEW_COUNT", 1)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    paths = write_scenes("all")
    scores = [result["score"] for result in satzoo.detect(paths, **OPTIONS)]
    Path("in").mkdir()
    for name, (_, path) in zip("cba", sorted(zip(scores, paths, strict=True)), strict=True):
        path.rename(f"in/{name}.tif")
    outputs = {"map": "out/maps", "regions": "out/a.json", "report": "out/a.html"}
    results, files = satzoo.detect("in", **OPTIONS, **outputs), read_outputs("out")
    Path("out/maps/c.tif").unlink()
    checked_names.clear()
    assert satzoo.detect("in", **OPTIONS, **outputs) == results
    assert (read_outputs("out"), checked_names) == (files, ["a", "c"])


def test_incomplete_record_and_unwritable_cache_only_prevent_skipping(checked_names, monkeypatch):
    write_scenes("in", "ab")
    results = satzoo.detect("in", **OPTIONS)
    record_path = next(Path("cache").rglob("*.json"))
    record_path.write_bytes(record_path.read_bytes()[:-5])
    assert (satzoo.detect("in", **OPTIONS), len(checked_names)) == (results, 3)
    monkeypatch.setenv("SATZOO_CACHE_DIR", str(record_path))
    assert (satzoo.detect("in", overwrite=True, **OPTIONS), len(checked_names)) == (results, 5)


def test_cached_journal_expires_unless_used():
    for name in ("old", "reused", "recent"):
        Path("cache/journals", name).mkdir(parents=True)
    for name in ("old", "reused"):
        os.utime(f"cache/journals/{name}", (0, 0))
    open_cached_journal("reused")
    open_cached_journal("other")
    assert sorted(path.name for path in Path("cache/journals").iterdir()) == ["recent", "reused"]
