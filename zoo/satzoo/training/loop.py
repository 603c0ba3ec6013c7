"""The training loop of every model and backend."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from satzoo.backend.distribution import DistributionContext
from satzoo.backend.runner import Losses, StepRunner
from satzoo.data.batches import BatchSource
from satzoo.data.loader import BatchLoader, choose_process_count
from satzoo.data.module import VALIDATION_BATCH_COUNT
from satzoo.models import ZooModel
from satzoo.training.checkpoint import RunState, replace_variables, restore_checkpoint, save_checkpoint
from satzoo.utils.errors import InputError
from satzoo.utils.keras_backend import get_backend_name
from satzoo.utils.progress import show_progress

HISTORY_ROW_COUNT = 100
MAX_SAVE_TIME_FRACTION = 0.05
# The host reads the losses of a step this many steps later, so that the device always has work queued.
ACCELERATOR_PENDING_STEP_COUNT = 8
CPU_PENDING_STEP_COUNT = 1


def compute_learning_rate_factor(step: int, step_count: int) -> float:
    """Return 1 for the first half of `step_count` steps, and then decay linearly to 0."""
    return min(1, 2 * (1 - step / step_count))


def run_training(
    model: ZooModel,
    state: RunState,
    train_source: BatchSource,
    validation_source: BatchSource | None,
    checkpoint_path: Path,
    context: DistributionContext,
    start_time: float,
    log_history_row: Callable[[Mapping[str, float]], None] | None = None,
) -> None:
    """Advance `model` and `state` to `train.steps`, or until `train.max_seconds`, and save a checkpoint.

    Args:
        model: A compiled model. If `state.step` is not 0, its variables are restored first.
        state: Updated in place. `state.is_complete` tells whether the time budget sufficed.
        train_source: This worker's rows of the training batches.
        validation_source: This worker's rows of the validation batches, if there are any.
        checkpoint_path: Only the chief reads and writes it.
        context: The devices and workers to train on.
        start_time: The `time.monotonic()` from which `train.max_seconds` counts.
        log_history_row: Called with each row that is added to `state.history`.
    """
    # Read before restoring, because a checkpoint holds the decayed rates.
    base_learning_rates = [float(optimizer.learning_rate.numpy()) for optimizer in model.optimizers]
    if state.step:
        context.run_on_chief(lambda: restore_checkpoint(checkpoint_path, model))
        if context.worker_count > 1:
            replace_variables(model, context.broadcast_array)
    state.backend, state.precision = get_backend_name(), model.inner_dtype_policy
    with (
        context.create_step_runner(model, base_learning_rates) as runner,
        BatchLoader(train_source, choose_process_count(context.uses_accelerator)) as loader,
    ):
        batches = loader.prefetch_batches(range(state.step, state.recipe.train.steps), runner.transfer_batch)
        loop = _TrainingLoop(runner, state, validation_source, checkpoint_path, context, start_time)
        loop.run_steps(batches, log_history_row)


class _TrainingLoop:
    def __init__(
        self,
        runner: StepRunner,
        state: RunState,
        validation_source: BatchSource | None,
        checkpoint_path: Path,
        context: DistributionContext,
        start_time: float,
    ) -> None:
        self._runner, self._state, self._config = runner, state, state.recipe.train
        self._validation_source, self._checkpoint_path = validation_source, checkpoint_path
        self._context, self._start_time = context, start_time
        self._saved_step = state.step
        self._next_save_time = time.monotonic() + self._config.checkpoint_seconds
        self._pending_losses: deque[tuple[int, Losses]] = deque()
        self._latest_losses: dict[str, float] = {}
        self._max_pending_count = (
            ACCELERATOR_PENDING_STEP_COUNT if context.uses_accelerator else CPU_PENDING_STEP_COUNT
        )
        if context.worker_count > 1:  # All workers must detect divergence at the same step.
            self._max_pending_count = 0

    def run_steps(
        self, batches: Iterator[Any], log_history_row: Callable[[Mapping[str, float]], None] | None
    ) -> None:
        state, first_step = self._state, self._state.step
        with show_progress("Training", self._config.steps, state.step) as advance:
            should_stop = state.is_complete
            while not should_stop:
                step_start_time, is_first_step = time.monotonic(), state.step == first_step
                batch = next(batches)
                wait_seconds = time.monotonic() - step_start_time
                factor = compute_learning_rate_factor(state.step, self._config.steps)
                state.step += 1
                self._pending_losses.append((state.step, self._runner.run_train_step(batch, factor)))

                should_stop = state.is_complete or self._is_over_budget()
                should_save = should_stop or time.monotonic() >= self._next_save_time
                should_validate = self._validation_source is not None and self._ends_interval(
                    self._config.validations
                )
                should_record = should_validate or self._ends_interval(HISTORY_ROW_COUNT)
                must_block = is_first_step or should_save or should_record
                self._collect_losses(0 if must_block else self._max_pending_count)

                step_seconds = time.monotonic() - step_start_time
                state.seconds += step_seconds
                if is_first_step:
                    state.startup_seconds += step_seconds
                else:
                    state.data_wait_seconds += wait_seconds
                if should_record:
                    self._record_history(should_validate)
                    if log_history_row:
                        log_history_row(state.history[-1])
                if should_save and self._context.is_chief:
                    self._save_checkpoint()
                advance(note="  ".join(f"{name} {value:.3g}" for name, value in self._latest_losses.items()))

    def _ends_interval(self, interval_count: int) -> bool:
        """Return whether the current step ends one of `interval_count` equal intervals of the run."""
        step, step_count = self._state.step, self._config.steps
        return step * interval_count // step_count > (step - 1) * interval_count // step_count

    def _is_over_budget(self) -> bool:
        if self._config.max_seconds is None:
            return False
        is_over = time.monotonic() - self._start_time >= self._config.max_seconds
        return bool(self._context.broadcast_array(np.array(is_over, np.int32)))  # The chief's clock decides.

    def _collect_losses(self, max_pending_count: int) -> None:
        """Wait until at most `max_pending_count` steps are pending, and check the losses of the others."""
        while len(self._pending_losses) > max_pending_count:
            step, losses = self._pending_losses.popleft()
            self._latest_losses = {name: float(value) for name, value in losses.items()}
            if not all(map(math.isfinite, self._latest_losses.values())):
                raise self._create_divergence_error(step)

    def _record_history(self, should_validate: bool) -> None:
        row = {"step": self._state.step, "seconds": self._state.seconds, **self._latest_losses}
        self._runner.reset_metrics()
        if should_validate:
            *_, means = map(self._runner.run_test_step, self._validation_batches)
            row |= {f"val_{name}": float(value) for name, value in means.items()}
            self._runner.reset_metrics()
        self._state.history.append(row)

    @cached_property
    def _validation_batches(self) -> list[Any]:
        assert self._validation_source is not None
        with BatchLoader(self._validation_source) as loader:
            return list(loader.prefetch_batches(range(VALIDATION_BATCH_COUNT), self._runner.transfer_batch))

    def _save_checkpoint(self) -> None:
        save_start_time = time.monotonic()
        self._runner.synchronize_variables()
        if not save_checkpoint(self._checkpoint_path, self._state, self._runner.model):
            raise self._create_divergence_error(self._state.step)
        self._saved_step = self._state.step
        min_interval = (time.monotonic() - save_start_time) / MAX_SAVE_TIME_FRACTION
        self._next_save_time = time.monotonic() + max(self._config.checkpoint_seconds, min_interval)

    def _create_divergence_error(self, step: int) -> InputError:
        checkpoint_status = (
            f"{self._checkpoint_path} holds step {self._saved_step}"
            if self._saved_step
            else "No checkpoint was saved"
        )
        return InputError(
            f"Training diverged to NaN at step {step}. {checkpoint_status}. "
            "Run again with a lower learning rate, such as --set model.learning_rate=1e-4."
        )
