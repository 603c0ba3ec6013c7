"""The data module for translators whose scenes are grouped, or only partly paired."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from satzoo.data.batches import BatchSource, RowBatchSource
from satzoo.data.samplers.scenes import SceneSampler
from satzoo.data.scenes import SceneDataModule, list_scene_paths
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.utils.errors import InputError
from satzoo.utils.types import FlipMode, RowLabels


class GroupedSceneDataModule(SceneDataModule):
    """Training batches of `(first, second, *RowLabels)`, in which both images of a row are of one group.

    Args:
        train_data: As for `SceneDataModule`.
        validation_data: As for `SceneDataModule`. Its batches have neither groups nor unpaired rows.
        groups: The names of the subdirectories that every domain has. Without any, all scenes are one group.
        unpaired_data: The source and target scenes that have no counterpart, if `train_data` is paired.
        unpaired_probability: That a row is sampled from `unpaired_data`.
        **options: The keywords of `SceneDataModule`.
    """

    def __init__(
        self,
        train_data: Sequence[SceneDataset],
        validation_data: Sequence[SceneDataset] | None,
        *,
        groups: Sequence[str],
        unpaired_data: Sequence[SceneDataset] = (),
        unpaired_probability: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(train_data, validation_data, **options)
        self.unpaired_data, self.unpaired_probability, self.groups = (
            unpaired_data,
            unpaired_probability,
            groups,
        )

    def list_paths(self) -> list[Path]:
        return super().list_paths() + list_scene_paths(self.unpaired_data)

    def _create_train_source(self, rows: range) -> BatchSource:
        parts = [
            (self.train_data, 1 - self.unpaired_probability),
            (self.unpaired_data, self.unpaired_probability),
        ]
        return RowBatchSource(
            [_GroupedSampler(parts, self.groups, self.crop_size, self.flips)], self.seed, rows
        )


class _GroupedSampler:
    """Selects a part by its probability, and then a group in proportion to its scenes in the first domain."""

    def __init__(
        self,
        parts: Sequence[tuple[Sequence[SceneDataset], float]],
        groups: Sequence[str],
        crop_size: int,
        flips: FlipMode,
    ) -> None:
        self._choices: list[tuple[list[SceneSampler], RowLabels[float]]] = []
        self._probabilities: list[float] = []
        for datasets, probability in parts:
            for index, members in _split_into_groups(datasets, groups).items() if probability else ():
                samplers = [SceneSampler(dataset, crop_size, flips) for dataset in members]
                self._choices.append((samplers, RowLabels(index, len(members) == 1)))
                self._probabilities.append(probability * len(members[0].items) / len(datasets[0].items))

    def sample_crop(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        samplers, labels = self._choices[rng.choice(len(self._choices), p=self._probabilities)]
        images = [image for sampler in samplers for image in sampler.sample_crop(rng)]
        return [*images, *(np.full((1, 1, 1), label, np.float32) for label in labels)]


def _split_into_groups(
    datasets: Sequence[SceneDataset], groups: Sequence[str]
) -> dict[int, list[SceneDataset]]:
    """Return the datasets of each group that has scenes, by its index in `groups`."""
    if not groups:
        return {0: list(datasets)}
    names, members_by_group = [group.lower() for group in groups], {}
    for dataset in datasets:
        for item in dataset.items:
            if _get_group_name(dataset, item.paths[0]) not in names:
                raise InputError(
                    f"{item.paths[0]} is in none of data.groups={list(groups)}. "
                    f"Move it into one of these subdirectories of {dataset.directory}, or set data.groups=[]."
                )
    for index, name in enumerate(names):
        members = [
            replace(dataset, items=[x for x in dataset.items if _get_group_name(dataset, x.paths[0]) == name])
            for dataset in datasets
        ]
        if all(member.items for member in members):
            members_by_group[index] = members
        elif any(member.items for member in members):
            directory = next(member.directory for member in members if not member.items)
            raise InputError(f"{directory} has no unpaired scene of the group {groups[index]}. Add some.")
    return members_by_group


def _get_group_name(dataset: SceneDataset, path: Path) -> str:
    return path.relative_to(dataset.directory).parts[0].lower()
