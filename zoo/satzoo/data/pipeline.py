"""The adapter from a data module to tf.data. Only calling it imports TensorFlow."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from satzoo.data.batches import Batch
from satzoo.data.loader import BatchLoader, choose_process_count
from satzoo.data.module import VALIDATION_BATCH_COUNT, DataModule, Split
from satzoo.utils.errors import InputError

if TYPE_CHECKING:
    import tensorflow as tf

IMAGE_RANK = 4
PREFETCH_BATCH_COUNT = 2

# tf.data converts a Python exception to text, so each active `unwrap_input_errors` collects the originals.
_error_collectors: dict[int, list[InputError]] = {}


def create_tf_dataset(module: DataModule[Any], split: Split) -> "tf.data.Dataset":
    """Return the fixed validation batches of `module`, or else its infinite training batches.

    The result has the module's DatasetSpec as `.spec`.
    """
    try:
        import tensorflow as tf
    except ImportError:
        raise InputError(
            "satzoo.data returns tf.data pipelines, which require TensorFlow. Run `pip install tensorflow`, "
            "or use `satzoo.train`."
        ) from None
    from satzoo.backend import devices

    is_validation = split == "validation"
    source = module.create_validation_source() if is_validation else module.create_train_source()
    if source is None:
        raise InputError("split='validation' is empty. Raise validation_share, or add a validation split.")
    # Reading the first batch here raises a file's InputError outside tf.data. Object lists vary in length.
    shapes = [
        array.shape if array.ndim == IMAGE_RANK else (len(array), None, array.shape[-1])
        for array in source.first_batch
    ]
    loader = BatchLoader(source, 0 if is_validation else choose_process_count(not devices.trains_on_cpu()))

    def load_batch(step: np.ndarray) -> Batch:
        try:
            return loader.load_batch(int(step))
        except InputError as error:
            for errors in list(_error_collectors.values()):
                errors.append(error)
            raise

    def load_tensors(step: tf.Tensor) -> tf.Tensor | tuple[tf.Tensor, ...]:
        outputs = tf.numpy_function(load_batch, [step], [tf.float32] * len(shapes))
        tensors = tuple(map(tf.ensure_shape, tf.nest.flatten(outputs), shapes))
        return tensors if len(tensors) > 1 else tensors[0]

    weakref.finalize(load_batch, loader.close)
    steps = tf.data.Dataset.counter()
    if loader.thread_count == 1:
        dataset = steps.map(load_tensors).prefetch(PREFETCH_BATCH_COUNT)
    else:
        options = tf.data.Options()
        options.threading.private_threadpool_size = loader.thread_count  # The shared pool runs the step.
        dataset = steps.map(load_tensors, loader.thread_count, deterministic=True)
        dataset = dataset.prefetch(PREFETCH_BATCH_COUNT).with_options(options)
    if is_validation:
        dataset = dataset.take(VALIDATION_BATCH_COUNT).cache()
    dataset.spec = module.spec
    return dataset


@contextmanager
def unwrap_input_errors() -> Iterator[None]:
    """Raise the InputError of a satzoo pipeline in the block, instead of TensorFlow's wrapper of it."""
    errors: list[InputError] = []
    _error_collectors[id(errors)] = errors
    try:
        yield
    except Exception as error:
        if errors and not isinstance(error, InputError):
            raise errors[0] from None
        raise
    finally:
        del _error_collectors[id(errors)]
