import os
import signal
import subprocess
import sys
from pathlib import Path

import satzoo
from satzoo.artifacts.card import read_card
from satzoo.artifacts.registry import find_model, publish_version
from satzoo.deployment import exporter
from toy import ToyDetector

# Publishes one export when it reads a line from stdin, and is killed during a second export.
CHILD_SCRIPT = """
import os, signal, sys
import satzoo
from satzoo.artifacts import registry
from satzoo.deployment import exporter
from toy import ToyDetector

def publish_after_signal(*arguments):
    print("ready", flush=True)
    sys.stdin.readline()
    return registry.publish_version(*arguments)

exporter.publish_version = publish_after_signal
satzoo.export(ToyDetector(width=4), sys.argv[1], terms="child")
exporter.write_warmup = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
satzoo.export(ToyDetector(width=4), sys.argv[1], terms="killed")
"""


def test_export_in_concurrent_and_killed_processes_publishes_only_complete_versions(tmp_path, monkeypatch):
    def publish_with_child(*arguments):
        assert child.stdout.readline() == "ready\n"
        print(file=child.stdin, flush=True)
        return publish_version(*arguments)

    monkeypatch.setattr(exporter, "publish_version", publish_with_child)
    with subprocess.Popen(
        [sys.executable, "-c", CHILD_SCRIPT, tmp_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
    ) as child:
        satzoo.export(ToyDetector(width=4), tmp_path, terms="parent")
    assert child.returncode == -signal.SIGKILL
    temporary_directory, *versions = sorted(tmp_path.iterdir())
    assert temporary_directory.name.startswith(".")
    assert len(list(temporary_directory.rglob("saved_model.pb"))) == 1
    assert [version.name for version in versions] == ["1", "2"]
    assert find_model(tmp_path) == versions[1]
    assert {read_card(version).terms for version in versions} == {"parent", "child"}
    for version in versions:
        assert max(satzoo.verify(version).values()) < 1e-4
