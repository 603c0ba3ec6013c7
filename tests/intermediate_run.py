"""Saves the state of a run at an intermediate step, so that a test can resume it without a second run."""

import shutil
from unittest.mock import patch

from satzoo.training import loop

INTERMEDIATE_STEP = 2


def copy_intermediate_run(output_directory):
    """Return a context in which a run is copied to `output_directory`/interrupted at `INTERMEDIATE_STEP`."""
    record_history = loop._TrainingLoop._record_history

    def record_history_and_copy(self, *arguments):
        record_history(self, *arguments)
        if self._state.step == INTERMEDIATE_STEP:
            self._save_checkpoint()
            shutil.copytree(output_directory / "runs", output_directory / "interrupted/runs")

    return patch.object(loop._TrainingLoop, "_record_history", record_history_and_copy)
