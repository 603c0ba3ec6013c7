"""Sampling in worker processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import satzoo
from forgeries import write_forgeries
from imagery import make_reflectance, write_scene
from labelled import CLASSES, write_coco
from model_cases import write_pairs
from satzoo.data import loader
from satzoo.data.batches import BatchSource
from satzoo.data.features import FeatureDataModule
from satzoo.data.forgeries import ForgeryDataModule
from satzoo.data.loader import BatchLoader, choose_process_count
from satzoo.data.objects import ObjectDataModule
from satzoo.data.samplers.forgeries import AugmentationConfig
from satzoo.data.scenes import SceneDataModule
from satzoo.datasets.forged import open_forged
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.datasets.layouts import open_paired_dataset, open_scene_dataset
from satzoo.datasets.splits.grouped import split_grouped
from satzoo.datasets.splits.holdout import split_spatially
from satzoo.utils.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The tests inspect /proc.")

SAMPLING = {"crop_size": 32, "batch_size": 3, "seed": 5}
# It has no `__main__` guard, so a worker that ran it again would start further workers.
UNGUARDED_SCRIPT = """
import os, sys, time
import numpy as np
from satzoo.data.batches import BatchSource
from satzoo.data.loader import BatchLoader

class ProcessSource(BatchSource):
    def _create_batch(self, step):
        return (np.array([os.getpid(), "keras" in sys.modules, "tensorflow" in sys.modules], np.float32),)

loader = BatchLoader(ProcessSource(), 1)
print(*loader.load_batch(1)[0].astype(int), flush=True)
time.sleep(60)
"""


def create_modules(root):
    write_pairs(root / "pairs", count=20)
    pairs = open_paired_dataset(root / "pairs/summer", root / "pairs/winter")
    for name in ("forgeries", "objects"):
        (root / name).mkdir()
    forgeries = split_grouped(open_forged(write_forgeries(root / "forgeries")), 0.15)
    objects = LabeledImageDataset.open(write_coco(root / "objects"))
    scenes = open_scene_dataset(root / "pairs/summer/place0.tif", ["red", "green", "blue"])
    return [
        SceneDataModule(*split_spatially([pairs], 0.15, 32), flips="all", **SAMPLING),
        FeatureDataModule([scenes], None, feature_kind="canny", **SAMPLING),
        ForgeryDataModule(
            forgeries, generators=None, augmentation=AugmentationConfig("all", 0.5, 0.5), **SAMPLING
        ),
        ObjectDataModule(objects, None, classes=CLASSES, flips="all", **SAMPLING),
    ]


def list_child_process_ids():
    return {
        int(process_id)
        for path in Path("/proc/self/task").glob("*/children")
        for process_id in path.read_text().split()
    }


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_workers_every_kind_of_data_gives_the_in_process_batches(tmp_path):
    sources = [module.create_train_source() for module in create_modules(tmp_path)]

    class InterleavedSource(BatchSource):
        """One source for all kinds, which saves starting workers and varies the size of a batch."""

        def _create_batch(self, step):
            return sources[step % len(sources)].get_batch(step)

    source, steps, previous_children = InterleavedSource(), range(3, 19), list_child_process_ids()
    with BatchLoader(source, 2) as batch_loader:
        batches = list(batch_loader.prefetch_batches(steps, lambda batch: batch))
        assert len(list_child_process_ids() - previous_children) == 2
    assert list_child_process_ids() <= previous_children
    for step, batch in zip(steps, batches, strict=True):
        for actual, expected in zip(batch, source.get_batch(step), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_worker_unreadable_file_raises_input_error_and_killed_worker_is_reported(tmp_path):
    path = write_scene(tmp_path / "scene.tif", make_reflectance(32, 32))
    source = SceneDataModule(
        [open_scene_dataset(tmp_path)], None, flips="none", **SAMPLING
    ).create_train_source()
    path.write_bytes(b"")
    previous_children = list_child_process_ids()
    with BatchLoader(source, 1) as batch_loader:
        with pytest.raises(InputError, match=r"scene\.tif"):
            batch_loader.load_batch(1)
        [worker_id] = list_child_process_ids() - previous_children
        os.kill(worker_id, signal.SIGKILL)
        with pytest.raises(ChildProcessError, match=r"exit status -9.*SATZOO_DATA_WORKERS"):
            batch_loader.load_batch(2)


def test_worker_of_unguarded_script_loads_no_framework_and_exits_with_killed_parent(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE) as parent:
        try:
            worker_id, *imported_frameworks = map(int, parent.stdout.readline().split())
            assert worker_id != parent.pid
            assert is_running(worker_id)
        finally:
            parent.kill()
    deadline = time.monotonic() + 20
    while is_running(worker_id) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(worker_id)
    assert imported_frameworks == [0, 0]


def test_tf_dataset_with_workers_gives_the_same_batches(tmp_path, monkeypatch):
    def take_batches():
        return list(satzoo.data.single_tiles(tmp_path, size=16).take(4).as_numpy_iterator())

    write_scene(tmp_path / "scene.tif", make_reflectance(32, 32))
    expected = take_batches()
    monkeypatch.setenv("SATZOO_DATA_WORKERS", "1")
    np.testing.assert_array_equal(take_batches(), expected)


@pytest.mark.parametrize(
    ("core_count", "uses_accelerator", "variable", "expected"),
    [
        (16, True, "", 14),
        (16, False, "", 0),
        (2, True, "", 0),
        (200, True, "", 32),
        (16, True, "0", 0),
        (2, False, "3", 3),
    ],
)
def test_process_count_follows_cores_accelerator_and_variable(
    core_count, uses_accelerator, variable, expected, monkeypatch
):
    monkeypatch.setattr(loader, "count_usable_cores", lambda: core_count)
    monkeypatch.setenv("SATZOO_DATA_WORKERS", variable)
    assert choose_process_count(uses_accelerator) == expected


def test_process_count_invalid_variable_is_named(monkeypatch):
    monkeypatch.setenv("SATZOO_DATA_WORKERS", "-1")
    with pytest.raises(InputError, match="SATZOO_DATA_WORKERS='-1'"):
        choose_process_count(True)
