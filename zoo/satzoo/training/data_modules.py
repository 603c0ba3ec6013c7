"""The data module of a recipe, for each kind of data. `evaluation.tasks` maps a task to its function.

Each takes a resolved recipe, the dataset's root directory and the model class. None imports Keras.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from satzoo.bands import BandList
from satzoo.data.features import FeatureDataModule
from satzoo.data.forgeries import ForgeryDataModule
from satzoo.data.groups import GroupedSceneDataModule
from satzoo.data.objects import ObjectDataModule
from satzoo.data.samplers.forgeries import AugmentationConfig
from satzoo.data.scenes import SceneDataModule
from satzoo.datasets.forged import open_forged
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.datasets.layouts import (
    find_split_directories,
    open_domain_datasets,
    open_unpaired_remainder,
    resolve_data_directories,
    select_layout_domains,
)
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.datasets.splits.grouped import split_grouped
from satzoo.datasets.splits.holdout import split_spatially
from satzoo.datasets.splits.stratified import split_stratified
from satzoo.training.recipe import DataConfig, Recipe
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import requires_labels
from satzoo.utils.types import DataKind

if TYPE_CHECKING:
    from satzoo.models import ZooModel
    from satzoo.models.forgery_detector import ForgeryDetector


def create_scene_module(recipe: Recipe, root: Path, method: "type[ZooModel]") -> SceneDataModule:
    """Return the scenes in `root` for a translator or an inpainter."""
    config = recipe.data
    train_data, validation_data = _open_scene_splits(config, root, method.data_kind)
    options: dict[str, Any] = {
        "crop_size": config.crop,
        "batch_size": recipe.train.batch_size,
        "flips": config.flips,
        "seed": recipe.train.seed,
        "domains": config.domains,
    }
    if config.unpaired:
        target_directory = resolve_data_directories(root, config.domains or (), "train")[not config.reverse]
        options["unpaired_data"] = open_unpaired_remainder(train_data[0], target_directory)
    elif not config.groups:
        return SceneDataModule(train_data, validation_data, **options)
    return GroupedSceneDataModule(
        train_data, validation_data, groups=config.groups, unpaired_probability=config.unpaired, **options
    )


def create_feature_module(recipe: Recipe, root: Path, method: "type[ZooModel]") -> FeatureDataModule:
    """Return the images in `root`, paired with their feature images, for a removal model."""
    feature_kind = recipe.model["features"]
    if requires_labels(feature_kind):
        raise InputError(
            f"model.features={feature_kind} requires annotations. "
            "Train with `satzoo remove --annotations --keep`."
        )
    return FeatureDataModule(
        *_open_scene_splits(recipe.data, root, "single"),
        feature_kind=feature_kind,
        crop_size=recipe.data.crop,
        batch_size=recipe.train.batch_size,
        seed=recipe.train.seed,
    )


def create_object_module(recipe: Recipe, root: Path, method: "type[ZooModel]") -> ObjectDataModule:
    """Return the annotated images in `root` for an object detector."""
    config, classes = recipe.data, recipe.model["classes"]
    train_directory = resolve_data_directories(root, (), "train")[0]
    train_data, validation_data = (
        LabeledImageDataset.open(train_directory, config.bands, config.read.options),
        None,
    )
    train_data.validate_classes(classes)
    if directories := find_split_directories(root, (), "validation"):
        validation_data = LabeledImageDataset.open(directories[0], train_data.bands, config.read.options)
    elif config.validation_share:
        train_data, validation_data = split_stratified(train_data, config.validation_share, classes)
    return ObjectDataModule(
        train_data,
        validation_data,
        classes=classes,
        crop_size=config.crop,
        batch_size=recipe.train.batch_size,
        flips=config.flips,
        seed=recipe.train.seed,
    )


def create_forgery_module(recipe: Recipe, root: Path, method: "type[ZooModel]") -> ForgeryDataModule:
    """Return the forged and pristine images in `root` for a forgery detector."""
    config, uses_forgeries = recipe.data, cast("type[ForgeryDetector]", method).trains_on_forgeries
    synthetic_probability = config.self_made if uses_forgeries else 0
    dataset = open_forged(root, config.read.options)
    return ForgeryDataModule(
        split_grouped(dataset, config.validation_share).select_bands(config.bands),
        generators=config.generators if uses_forgeries else (),
        augmentation=AugmentationConfig(
            config.flips, synthetic_probability, config.handled, config.pristine, config.augmentation
        ),
        crop_size=config.crop,
        batch_size=recipe.train.batch_size,
        seed=recipe.train.seed,
    )


def _open_scene_splits(
    config: DataConfig, root: Path, data_kind: DataKind
) -> tuple[list[SceneDataset], list[SceneDataset] | None]:
    """Use the validation split of `root` if it has one. Otherwise hold out part of the training scenes."""
    domains = () if data_kind == "single" else config.domains or ()
    layout_domains = select_layout_domains(root, domains, config.bands, config.target_bands)

    def open_datasets(
        directories: list[Path], bands: BandList | None, target_bands: BandList | None = None
    ) -> list[SceneDataset]:
        return open_domain_datasets(
            directories,
            data_kind,
            config.reverse,
            bands,
            config.read.options,
            target_bands,
            config.unpaired > 0,
        )

    train_directories = resolve_data_directories(root, layout_domains, "train")
    train_data = open_datasets(train_directories, config.bands, config.target_bands)
    if directories := find_split_directories(root, layout_domains, "validation"):
        return train_data, open_datasets(directories, *train_data[0].band_sets)
    if not config.validation_share:
        return train_data, None
    return split_spatially(train_data, config.validation_share, config.crop)
