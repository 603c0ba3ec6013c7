"""A validation holdout for forged datasets that keeps the samples of one location together."""

from dataclasses import replace
from math import ceil

from satzoo.datasets.forged import UNSPLIT, ForgedDataset
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest


def split_grouped(dataset: ForgedDataset, validation_fraction: float) -> ForgedDataset:
    """Return the train and validation samples of `dataset`.

    If it has no validation split, `validation_fraction` of the training locations become one. At least one
    location stays in the train split.
    """
    train_samples = [sample for sample in dataset.samples if sample.split in ("train", UNSPLIT)]
    if not train_samples:
        raise InputError(f"{dataset.root} has no train split. Add one, or use another dataset.")
    validation_samples = [sample for sample in dataset.samples if sample.split == "validation"]
    location_ids = sorted({sample.place for sample in train_samples}, key=compute_digest)
    holdout_count = min(ceil(validation_fraction * len(location_ids)), len(location_ids) - 1)
    holdout_ids = set() if validation_samples else set(location_ids[:holdout_count])
    assigned_samples = [
        sample.model_copy(update={"split": "validation" if sample.place in holdout_ids else "train"})
        for sample in train_samples
    ]
    return replace(dataset, samples=assigned_samples + validation_samples)
