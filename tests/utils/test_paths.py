import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from satzoo.utils.errors import InputError
from satzoo.utils.paths import (
    OutputGroup,
    format_report_path,
    strip_directories,
    write_atomically,
    write_text,
)
from satzoo.utils.resources import copy_samples

BLOCKED_WRITER_SCRIPT = """
import pathlib, sys
from satzoo.utils.paths import write_atomically

with write_atomically(pathlib.Path(sys.argv[1]), overwrite=False) as path:
    path.write_text("child")
    print("started", flush=True)
    sys.stdin.read()
"""


def create_failing_call(error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


@pytest.fixture(params=["all_features", "no_hard_links", "no_locks", "no_hard_links_no_locks"])
def file_system(request, monkeypatch):
    """Simulate a file system that lacks hard links, locks or both."""
    if "no_hard_links" in request.param:
        monkeypatch.setattr(os, "link", create_failing_call(errno.EPERM))
    if "no_locks" in request.param:
        monkeypatch.setattr(fcntl, "flock", create_failing_call(errno.ENOSYS))


def start_blocked_writer(path):
    """Start a process that stays inside `write_atomically` until its stdin is closed."""
    command = [sys.executable, "-c", BLOCKED_WRITER_SCRIPT, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"started\n"
    return process


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.usefixtures("file_system")
def test_write_atomically_with_concurrent_writers_has_one_success(tmp_path):
    writer_count = 8
    barrier = threading.Barrier(writer_count)

    def write_output(content):
        with write_atomically(tmp_path / "out.txt", overwrite=False) as path:
            path.write_text(content)
            barrier.wait(timeout=60)
        return content

    with ThreadPoolExecutor(writer_count) as executor:
        futures = [executor.submit(write_output, str(index)) for index in range(writer_count)]

    (published_content,) = [future.result() for future in futures if not future.exception()]
    assert {type(future.exception()) for future in futures} == {InputError, type(None)}
    assert read_files(tmp_path) == {"out.txt": published_content}


@pytest.mark.usefixtures("file_system")
def test_write_atomically_after_concurrent_publication_keeps_existing_sidecar(tmp_path):
    def write_with_sidecar(content, before_publication=lambda: None):
        with write_atomically(tmp_path / "a.png", overwrite=False, sidecar_suffixes=[".xml"]) as path:
            path.write_text(content)
            path.with_name("a.png.xml").write_text(content)
            before_publication()

    with pytest.raises(InputError, match="--overwrite"):
        write_with_sidecar("second", lambda: write_with_sidecar("first"))
    assert read_files(tmp_path) == {"a.png": "first", "a.png.xml": "first"}


def test_write_atomically_with_overwrite_deletes_outdated_sidecar(tmp_path):
    for name in ("a.png", "a.png.xml", "notes.txt"):
        write_text(tmp_path / name, "old")
    with write_atomically(tmp_path / "a.png", overwrite=True, sidecar_suffixes=[".xml"]) as path:
        path.write_text("new")
    assert read_files(tmp_path) == {"a.png": "new", "notes.txt": "old"}


def test_write_atomically_after_exception_keeps_existing_file(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a.txt") as path:
        path.write_text("new")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"a.txt": "old"}


def test_write_text_without_overwrite_rejects_dangling_symlink(tmp_path):
    (tmp_path / "a.txt").symlink_to("unmounted/a.txt")
    with pytest.raises(InputError, match="--overwrite"):
        write_text(tmp_path / "a.txt", "new", overwrite=False)
    assert (tmp_path / "a.txt").readlink() == Path("unmounted/a.txt")


def test_output_group_with_one_existing_path_publishes_nothing(tmp_path):
    with pytest.raises(InputError, match=r"mask\.txt exists"), OutputGroup() as group:
        write_text(tmp_path / "image.txt", "second", overwrite=False, group=group)
        write_text(tmp_path / "mask.txt", "second", overwrite=False, group=group)
        write_text(tmp_path / "mask.txt", "first", overwrite=False)
    assert read_files(tmp_path) == {"mask.txt": "first"}


def test_cleanup_removes_only_temporary_directory_of_killed_process(tmp_path):
    user_directory = tmp_path / ".partial-analysis"
    write_text(user_directory / "content", "notes")
    with start_blocked_writer(tmp_path / "live.txt") as live_process:
        expected_directories = set(tmp_path.glob(".partial-*"))
        with start_blocked_writer(tmp_path / "killed.txt") as killed_process:
            killed_process.send_signal(signal.SIGKILL)
        assert len(list(tmp_path.glob(".partial-*"))) == 3

        write_text(tmp_path / "later.txt", "later")

        assert set(tmp_path.glob(".partial-*")) == expected_directories
    assert live_process.returncode == 0
    assert (tmp_path / "live.txt").read_text() == "child"
    assert read_files(user_directory) == {"content": "notes"}


def test_cleanup_of_large_directory_lists_linear_entry_count(tmp_path, monkeypatch):
    file_count, entry_counts, list_directory = 1000, [], os.listdir

    def record_listing(path):
        names = list_directory(path)
        entry_counts.append(len(names))
        return names

    monkeypatch.setattr(os, "listdir", record_listing)
    for index in range(file_count):
        write_text(tmp_path / f"{index}.txt", "")
    assert 0 < sum(entry_counts) < 20 * file_count


def test_copy_samples_to_existing_directory_raises(tmp_path):
    with pytest.raises(InputError, match="exists"):
        copy_samples(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("path", "base_directory", "expected"),
    [
        ("scenes/a.tif", None, "scenes/a.tif"),
        ("/home/ada/case/scenes/a.tif", None, "a.tif"),
        ("/home/ada/case/scenes/a.tif", "/home/ada/case", "scenes/a.tif"),
        ("/home/ada/case", "/home/ada/case", "case"),
        ("/mnt/other/a.tif", "/home/ada/case", "a.tif"),
    ],
)
def test_format_report_path_omits_absolute_directories(path, base_directory, expected):
    assert format_report_path(path, base_directory) == expected


def test_strip_directories_keeps_file_names_and_cause():
    message = "/home/ada/scenes/a/B04.tif is truncated (/home/ada/scenes/a/B04.tif: read error)."
    assert (
        strip_directories(message, "/home/ada/scenes/a") == "a/B04.tif is truncated (a/B04.tif: read error)."
    )
