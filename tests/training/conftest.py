"""Fixtures for the tests of training runs."""

from pathlib import Path

import pytest

import satzoo
from layer_names import reset_layer_names
from satzoo.training.checkpoint import read_run_state
from satzoo.training.run import RunDirectory


@pytest.fixture
def skip_finalization(monkeypatch):
    """Make `satzoo.train` skip calibration, evaluation and export."""
    monkeypatch.setattr(
        "satzoo.workflows.train.finalize_run", lambda *_: {"scores": {}, "notes": [], "exports": []}
    )


@pytest.fixture
def train_model(skip_finalization):
    """Return a function with the arguments of `satzoo.train` that returns the model of the checkpoint."""
    from satzoo.workflows.finalize import load_run_model

    def train_and_load(recipe, **keywords):
        reset_layer_names()
        run = RunDirectory(Path(satzoo.train(recipe, **keywords)["run"]))
        return load_run_model(run, read_run_state(run.checkpoint_path))

    return train_and_load
