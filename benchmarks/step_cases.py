"""The models and batch sizes of the training step benchmarks."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from satzoo.models import ZooModel

BAND_COUNT = 4
PAPER_RECIPES = {
    "pix2pix": "pix2pix_alps_paper",
    "cyclegan": "cyclegan_landcover_paper",
    "pix2pixhd": "pix2pixhd_removal_paper",
}


class StepCase(NamedTuple):
    """One method at one batch size."""

    method: str
    batch_size: int
    step_count: int  # How many steps are timed.
    min_speedups: tuple[float, float | None]  # The targets against default and tuned PyTorch.
    size: int = 256

    def __str__(self) -> str:
        return f"{self.method} step, {self.size} px, batch {self.batch_size}"


def create_reference_model(method: str, size: int) -> "ZooModel":
    """Create the model of the paper's recipe, with four bands and the original PatchGAN."""
    from satzoo.models import METHODS
    from satzoo.training.factory import resolve_model_config
    from satzoo.training.recipe import load_recipe

    config = dict(resolve_model_config(load_recipe(PAPER_RECIPES[method], {})).model)
    overrides = {"discriminator_filters": (64, 128, 256, 512), "pool_side": size, "features": None}
    config |= {key: value for key, value in overrides.items() if key in config}
    return METHODS[config.pop("type")](BAND_COUNT, **config)
