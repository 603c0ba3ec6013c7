"""`translate` and `splice` on directories."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import satzoo
from batches import TRANSLATOR, parse_jsonl, read_outputs, write_scenes
from imagery import make_reflectance, write_scene
from satzoo.batch.paths import assign_output_paths, find_scenes
from satzoo.utils.errors import InputError
from satzoo.workflows import translate as translate_module


@pytest.fixture
def translated_names(monkeypatch):
    """Return the list of the names of the scenes that have been translated."""
    names, translate_file = [], translate_module.translate_file

    def record_scene(predictor, source, *arguments, **keywords):
        names.append(source.name)
        translate_file(predictor, source, *arguments, **keywords)

    monkeypatch.setattr(translate_module, "translate_file", record_scene)
    return names


def get_errors(results):
    return [result["error"] for result in results]


def test_translate_directory_equals_single_scenes_and_isolates_failure(run_command):
    write_scenes("in", ["a", "broken", "sub/c"])[1].write_bytes(b"II*\0")
    run = run_command("translate", TRANSLATOR, "in", "out", "--jsonl")
    first, broken, last = parse_jsonl(run.stdout)
    assert first == {"path": "in/a.tif", "output": "out/a.tif", "error": None}
    assert (broken["output"], last["output"]) == (None, "out/sub/c.tif")
    assert (run.exit_code, "1 of 3 scenes failed. in/broken.tif" in run.stderr) == (1, True)
    for name in ("a.tif", "sub/c.tif"):
        satzoo.translate(TRANSLATOR, f"in/{name}", f"expected/{name}")
    assert read_outputs("out") == read_outputs("expected")


def test_splice_directory_equals_single_scenes(run_command):
    write_scenes("in", "ab")
    run = run_command("splice", "vit", "in", "out/images", "--mask-out=out/masks", "--seed=3", "--json")
    for name, result in zip(["a.tif", "b.tif"], json.loads(run.stdout), strict=True):
        paths = {"output": f"expected/images/{name}", "mask_out": f"expected/masks/{name}"}
        assert result["pixels_replaced"] == satzoo.splice("vit", f"in/{name}", seed=3, **paths) > 0
    assert read_outputs("out") == read_outputs("expected")


def test_results_stream_before_next_scene_starts(translated_names):
    write_scenes("in")
    counts = []
    results = satzoo.translate(
        TRANSLATOR, "in", "out", on_result=lambda _: counts.append(len(translated_names))
    )
    assert (counts, results) == ([1, 2, 3], [])


def test_rerun_processes_only_new_changed_and_missing_scenes(translated_names, run_command):
    paths = write_scenes("in", "abcd")
    first_run = run_command("translate", TRANSLATOR, "in", "in/out")
    second_run = run_command("translate", TRANSLATOR, "in", "in/out")
    assert first_run.stdout.splitlines()[0] == "in/a.tif: in/out/a.tif"
    assert (second_run.stdout, len(translated_names)) == (first_run.stdout, 4)
    assert "Skipped 4 of 4 scenes" in second_run.stderr
    status = paths[0].stat()
    shutil.copyfile(paths[1], paths[0])
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("in/out/c.tif").unlink()
    Path("in/d.tif.aux.xml").write_text("<PAMDataset/>")
    write_scenes("in", "e")
    assert get_errors(satzoo.translate(TRANSLATOR, "in", "in/out")) == [None] * 5
    assert translated_names[4:] == ["a.tif", "c.tif", "d.tif", "e.tif"]
    assert Path("in/out/a.tif").read_bytes() == Path("in/out/b.tif").read_bytes()


def test_rerun_without_journal_accepts_identical_outputs():
    write_scenes("in", "ab")
    results = satzoo.translate(TRANSLATOR, "in", "out")
    shutil.rmtree("out/.satzoo")
    assert satzoo.translate(TRANSLATOR, "in", "out") == results


@pytest.mark.parametrize("is_edited", [True, False], ids=["edited", "other_model"])
def test_foreign_output_requires_overwrite(is_edited):
    write_scenes("in", "a")
    satzoo.translate(TRANSLATOR if is_edited else "winter_to_summer", "in", "out")
    if is_edited:
        Path("out/a.tif").write_bytes(b"edited")
    content = Path("out/a.tif").read_bytes()
    assert "out/a.tif exists" in satzoo.translate(TRANSLATOR, "in", "out")[0]["error"]
    assert read_outputs("out") == {"a.tif": content}
    assert get_errors(satzoo.translate(TRANSLATOR, "in", "out", overwrite=True)) == [None]
    assert Path("out/a.tif").read_bytes() != content


def test_overwrite_restarts_finished_batch_and_resumes_interrupted_one(translated_names):
    def interrupt(_):
        raise KeyboardInterrupt

    write_scenes("in", "ab")
    satzoo.translate(TRANSLATOR, "in", "out", overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        satzoo.translate(TRANSLATOR, "in", "out", overwrite=True, on_result=interrupt)
    satzoo.translate(TRANSLATOR, "in", "out", overwrite=True)
    assert translated_names == ["a.tif", "b.tif"] * 2


def test_unexpected_exception_fails_only_its_scene(monkeypatch):
    def fail_on_a(_, source, *arguments, **keywords):
        if source.stem == "a":
            raise MemoryError("9 GiB")

    write_scenes("in", "ab")
    monkeypatch.setattr(translate_module, "translate_file", fail_on_a)
    results = satzoo.translate(TRANSLATOR, "in", "out")
    assert get_errors(results) == ["in/a.tif failed with MemoryError: 9 GiB", None]


def test_mask_directory_is_matched_by_name_and_changed_mask_is_applied():
    def write_mask(name, row_count):
        Image.fromarray(np.uint8(255 * (np.indices((48, 48))[0] < row_count))).save(f"masks/{name}.png")

    write_scenes("in", "ab")
    Path("masks").mkdir()
    write_mask("a", 2)
    masked, unmasked = satzoo.splice("vit", "in", "out", mask="masks")
    assert (masked["pixels_replaced"], unmasked["pixels_replaced"]) == (2 * 48, None)
    assert "masks/b.tif" in unmasked["error"]
    write_mask("a", 3)
    assert satzoo.splice("vit", "in", "out", mask="masks")[0]["pixels_replaced"] == 3 * 48


def test_output_names_keep_lossless_suffixes_and_are_distinct():
    Path("in").mkdir()
    for name in ("a.jpg", "a.tif", "a.png", "b.jp2"):
        Path("in", name).touch()
    outputs = assign_output_paths(find_scenes([Path("in")], lambda _: False), "out", "OUT", (".tif", ".png"))
    expected = {"a.jpg": "a.jpg.tif", "a.png": "a.png", "a.tif": "a.tif", "b.jp2": "b.tif"}
    assert {path.name: output.name for path, output in outputs.items()} == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "in"], "is an input directory"),
        (["in", "out.tif"], "is one file, but there are 2 scenes"),
        (["in/a.tif", "in/b.tif", "in"], "is one of the inputs"),
        (["in/a.tif", "other/a.tif", "out"], "have the same output path"),
        (["in", "s3://bucket/out"], "outputs must be local"),
        (["in", "out", "--mask=missing"], "--mask missing: no such file"),
        (["in", "out", "--json", "--jsonl"], "cannot be combined"),
    ],
)
def test_invalid_batch_is_refused_before_any_output(run_command, arguments, message):
    write_scenes("in", "ab")
    write_scene("other/a.tif", make_reflectance(8, 8))
    files = read_outputs(".")
    run = run_command("translate", TRANSLATOR, *arguments)
    assert (run.exit_code != 0, message in run.stderr, read_outputs(".")) == (True, True, files)


def test_scheduler_with_model_object_raises():
    with pytest.raises(InputError, match="must be a name or a path"):
        satzoo.translate(object(), "a.tif", "b.tif", scheduler="unused")
