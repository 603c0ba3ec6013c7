"""Extends Keras's learning rate callbacks, which change only `model.optimizer`, to all optimizers."""

import copy
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import keras
from keras.callbacks import CallbackList, LambdaCallback, LearningRateScheduler, ReduceLROnPlateau

# Each optimizer's rate relative to the primary one. It is retained while a schedule holds both at zero.
_RATIO_BY_OPTIMIZER: WeakKeyDictionary[keras.Optimizer, float] = WeakKeyDictionary()


def couple_learning_rates(callbacks: Any, optimizers: Sequence[keras.Optimizer]) -> Any:
    """Return `callbacks`, extended so that a change of the first optimizer's rate scales the other rates.

    Only changes by `LearningRateScheduler` and `ReduceLROnPlateau` propagate. An optimizer with its own
    `LearningRateSchedule` keeps it. The added callbacks run between epochs, and not in a training step.
    """
    if isinstance(callbacks, CallbackList):
        extended_list = copy.copy(callbacks)
        extended_list.callbacks = couple_learning_rates(callbacks.callbacks, optimizers)
        return extended_list
    primary, *others = optimizers
    couplings = [
        _RateCoupling(primary, other) for other in others if isinstance(other.learning_rate, keras.Variable)
    ]
    extended = []
    for callback in keras.tree.flatten(callbacks or []):
        extended_callback = [callback]
        if isinstance(callback, LearningRateScheduler | ReduceLROnPlateau):
            for coupling in couplings:  # Adjacent, so that a later checkpoint callback saves matching rates.
                before, after = (
                    LambdaCallback(on_epoch_begin=hook, on_epoch_end=hook)
                    for hook in (coupling.record_rates, coupling.propagate_change)
                )
                extended_callback = [before, *extended_callback, after]
        extended += extended_callback
    return extended


class _RateCoupling:
    """Keeps the ratio of two learning rates across a callback that changes only the primary one."""

    def __init__(self, primary: keras.Optimizer, secondary: keras.Optimizer) -> None:
        self._primary, self._secondary = primary, secondary
        self._recorded_rates = self._get_rates()

    def record_rates(self, *_: Any) -> None:
        self._recorded_rates = primary_rate, secondary_rate = self._get_rates()
        if primary_rate:
            _RATIO_BY_OPTIMIZER[self._secondary] = secondary_rate / primary_rate

    def propagate_change(self, *_: Any) -> None:
        primary_rate, secondary_rate = self._get_rates()
        if primary_rate != self._recorded_rates[0] and secondary_rate == self._recorded_rates[1]:
            self._secondary.learning_rate = primary_rate * _RATIO_BY_OPTIMIZER.get(self._secondary, 1.0)

    def _get_rates(self) -> tuple[float, float]:
        return float(self._primary.learning_rate), float(self._secondary.learning_rate)
