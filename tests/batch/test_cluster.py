"""Commands on a Dask cluster of real processes, whose working directory differs from the client's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from benchmarks.cluster import LoopbackCluster, wait_until

import satzoo
from batches import TRANSLATOR, parse_jsonl, read_outputs, write_scenes
from imagery import make_reflectance, write_scene
from satzoo.batch import cluster as cluster_module
from satzoo.batch.cluster import map_on_cluster
from satzoo.batch.worker import MAX_TASK_SECONDS
from satzoo.utils.errors import InputError

DASK_ENVIRONMENT = {
    # Dask then abandons the tasks of a killed worker at once, which by default it does the fourth time.
    "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
    # These reduce the CPU time of idle processes.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "5s",
}


@pytest.fixture(scope="module")
def running_cluster(running_server, tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("dask"), **DASK_ENVIRONMENT) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.start_workers(2)
    return running_cluster


@pytest.fixture
def compare_with_local_run(cluster, run_command):
    """Return a function that runs a command locally and on the cluster, and returns the files in `out`."""

    def run_twice(*arguments):
        local_run = run_command(*arguments)
        expected = read_outputs("out")
        shutil.rmtree("out")
        cluster_run = run_command(*arguments, "--scheduler", cluster.address)
        assert (cluster_run.exit_code, cluster_run.stdout) == (local_run.exit_code, local_run.stdout)
        assert read_outputs("out") == expected
        return expected

    return run_twice


@contextmanager
def block_first_write(server, directory):
    """Delay the response to a worker that has an unfinished output in `directory`, and yield its port."""
    ports, is_released = [], threading.Event()

    def block_request(request):
        name = Path(request.path).name
        if not ports and name == "c.tif" and any(Path(directory).glob(f".partial-*/content/{name}")):
            ports.append(request.client_address[1])
            is_released.wait()

    server.get_failure = block_request
    try:
        yield lambda: wait_until(lambda: ports) or ports[0]
    finally:
        is_released.set()


def write_remote_batch():
    """Write scenes whose pixels need several requests, and their expected translations."""
    write_scenes("private/in", "abcd", size=96, tiled=True, blockxsize=32, blockysize=32)
    satzoo.translate(TRANSLATOR, "private/in", "expected")
    return "s3://private/in/"


@pytest.mark.parametrize(
    ("arguments", "file_count"),
    [
        (["detect", "in", "--map=out/maps", "--regions=out/a.json", "--report=out/a.html", "--overwrite"], 4),
        (["translate", TRANSLATOR, "in", "out"], 2),
        (["translate", TRANSLATOR, "in/a.tif", "out/a.tif"], 1),
        (["splice", "vit", "in", "out/images", "--mask-out=out/masks"], 4),
    ],
    ids=["detect", "translate", "one_scene", "splice"],
)
def test_batch_on_cluster_equals_local_run(compare_with_local_run, monkeypatch, arguments, file_count):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    write_scenes("in")[1].write_bytes(b"II*\0")
    assert len(compare_with_local_run(*arguments, "--json")) == file_count


def test_forge_on_cluster_equals_local_run(compare_with_local_run):
    for index, name in enumerate("abc"):
        write_scene(f"in/{name}.tif", make_reflectance(72, 72, seed=index), origin=(5e5, 5e6 + 1e5 * index))
    generators = {"vit": {"method": "splice", "model": "vit"}, "copy_move": {"method": "copy_move"}}
    images = {split: {"forged": 2, "pristine": 1} for split in ("train", "validation", "test")}
    config = {"source": "in", "size": 32, "tiles_per_scene": 1, "images": images, "generators": generators}
    Path("config.yaml").write_text(json.dumps(config))
    assert len(compare_with_local_run("forge", "config.yaml", "out", "--json")) > 15


@pytest.mark.parametrize("options", [[], ["--limit=3"]])
def test_tile_on_cluster_with_competing_pairs_and_corrupt_scene_equals_local_run(
    compare_with_local_run, options
):
    """Each summer tile has three candidate partners, of which the first has nodata and one is corrupt."""
    blocks = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
    write_scenes("in/summer", "a", size=32)
    _, corrupt_path, _ = write_scenes("in/winter", "bcd", size=32, **blocks)
    write_scene("in/winter/b.tif", reflectance := make_reflectance(32, 32), valid=reflectance[..., 0] < 0.3)
    content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(content[:-300] + bytes(300))
    arguments = ["data", "tile", "in", "out", "--size=16", "--splits=1,0,0", "--skip-unreadable", "--json"]
    files = compare_with_local_run(*arguments, *options)
    assert len(files) == 1 + 2 * (3 if options else 4)
    assert sorted(path.name for path in Path().iterdir()) == ["in", "out"]


def test_each_worker_creates_its_processor_once(cluster):
    def create_processor():
        token = os.urandom(8)
        return lambda item: (os.getpid(), token, item * 2)

    results = dict(map_on_cluster(cluster.address, create_processor, range(30)))
    assert {item: value for item, (*_, value) in results.items()} == {item: item * 2 for item in range(30)}
    assert len({result[:2] for result in results.values()}) == len({result[0] for result in results.values()})


def test_items_after_slow_item_of_task_are_distributed_again(cluster):
    def process_item(item):
        time.sleep(1.1 * MAX_TASK_SECONDS if item == 20 else 0)
        return -item

    results = map_on_cluster(cluster.address, lambda: process_item, range(60))
    assert sorted(results) == [(item, -item) for item in range(60)]


@pytest.mark.parametrize(
    ("name", "replacement", "message"),
    [
        ("compute_code_digest", lambda: "other", "it has another version of satzoo"),
        (
            "create_temporary_directory",
            contextmanager(lambda path: (yield path / "a/b")),
            "not share out with",
        ),
    ],
)
def test_worker_with_other_code_or_file_system_is_refused(cluster, monkeypatch, name, replacement, message):
    url = "s3://private/a.tif?sig=SECRET"
    monkeypatch.setattr(cluster_module, name, replacement)
    with pytest.raises(InputError, match=f"The Dask worker at tcp://127.0.0.1.*{message}"):
        satzoo.translate(TRANSLATOR, [url], "out", scheduler=cluster.address)
    assert "SECRET" not in cluster.log_path.read_text()


def test_scheduler_that_does_not_answer_gives_one_line(run_command, monkeypatch):
    write_scenes("in", "a")
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed_port.getsockname()[1]}", ""):
            run = run_command("translate", TRANSLATOR, "in", "out", "--scheduler", address)
            assert run.stderr.startswith(f"Error: --scheduler {address}: no Dask scheduler answers there.")


def test_rerun_after_client_is_killed_completes_job(cluster, server, run_command):
    arguments = [
        "translate",
        TRANSLATOR,
        write_remote_batch(),
        "out",
        "--jsonl",
        f"--scheduler={cluster.address}",
    ]
    with (
        block_first_write(server, "out") as wait_for_port,
        subprocess.Popen([sys.executable, "-m", "satzoo", *arguments], stdout=subprocess.PIPE) as client,
    ):
        wait_for_port()
        assert json.loads(client.stdout.readline())["error"] is None
        client.kill()
    rerun = run_command(*arguments)
    assert [result["error"] for result in parse_jsonl(rerun.stdout)] == [None] * 4
    assert "Skipped" in rerun.stderr
    wait_until(lambda: read_outputs("out") == read_outputs("expected"))  # The blocked task may still run.


def test_killed_worker_loses_no_scene_and_leaves_no_partial_file(cluster, server):
    source = write_remote_batch()
    with ThreadPoolExecutor(1) as executor, block_first_write(server, "out") as wait_for_port:
        results = executor.submit(satzoo.translate, TRANSLATOR, source, "out", scheduler=cluster.address)
        port = wait_for_port()
        (victim,) = (
            worker
            for worker in cluster.workers
            if worker.poll() is None
            and any(
                connection.laddr.port == port for connection in psutil.Process(worker.pid).net_connections()
            )
        )
        victim.kill()
        victim.wait()
    assert [result["error"] for result in results.result()] == [None] * 4
    assert read_outputs("out") == read_outputs("expected")


def test_item_that_terminates_every_worker_is_reported(cluster):
    results = map_on_cluster(cluster.address, lambda: os._exit, [1], handle_crash=lambda _, message: message)
    assert "--memory-limit" in dict(results)[1]
