"""A process that trains and then saves the variables of each replica.

TensorFlow can join a cluster, or split its CPU into two devices, only at startup.
"""

import gc
import json
import os
import signal
import sys

import numpy as np
import tensorflow as tf

import satzoo
from satzoo.backend.tensorflow.distribute import get_local_variables
from satzoo.cli import main
from satzoo.training import loop
from satzoo.workflows import train as train_workflow


def train_and_save_replicas(model, state, *arguments):
    loop.run_training(model, state, *arguments)
    arrays = {
        f"{index} {variable.name}": np.stack(get_local_variables(model, variable))
        for index, variable in enumerate(model.variables)
    }
    np.savez(state.recipe.name, **arrays)


def run_worker(kill_step, *arguments):
    compute_factor = loop.compute_learning_rate_factor

    def compute_factor_or_kill(step, step_count):
        if step == int(kill_step):
            os.kill(os.getpid(), signal.SIGKILL)
        return compute_factor(step, step_count)

    loop.compute_learning_rate_factor, loop.MAX_SAVE_TIME_FRACTION = compute_factor_or_kill, 1e9
    main(arguments)


def run_on_two_devices(overrides_by_recipe):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    train_workflow.finalize_run = lambda *_: {"exports": []}
    for recipe, overrides in json.loads(overrides_by_recipe).items():
        satzoo.train(recipe, overrides=overrides, strategy=strategy)


if __name__ == "__main__":
    gc.set_threshold(100_000)
    # Graph optimization would take longer than the few steps.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    train_workflow.run_training = train_and_save_replicas
    {"worker": run_worker, "devices": run_on_two_devices}[sys.argv[1]](*sys.argv[2:])
