"""Forgery methods: the scenes that each one applies to, and the replacement pixels that it generates."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from satzoo.artifacts.fingerprint import compute_weights_digest
from satzoo.artifacts.predictors import Predictor, open_predictor, require_finite
from satzoo.artifacts.registry import find_model
from satzoo.datasets.forged_manifest import DEFAULT_POOL, GeneratorRecord
from satzoo.datasets.layouts import find_split_directories
from satzoo.datasets.registry import read_dataset_info
from satzoo.inference.inpainting import inpaint_mask
from satzoo.inference.removal import remove_objects
from satzoo.inference.windows import predict_image
from satzoo.rasters import Pixels
from satzoo.rasters.display import RGB
from satzoo.synthesis.classical import apply_copy_move, inpaint_region, select_best_candidate
from satzoo.synthesis.config import (
    CONTROL_METHOD,
    CUSTOM_METHOD,
    LEARNED_METHODS,
    ForgeSettings,
    GeneratorSettings,
)
from satzoo.synthesis.crops import Crop
from satzoo.synthesis.custom import CustomGenerator, adapt_keras_model, compute_keras_digest
from satzoo.synthesis.sources import SourceScene
from satzoo.transforms import retouching
from satzoo.transforms.blending import match_color
from satzoo.transforms.resynthesis import resynthesize_image
from satzoo.utils.band_names import find_band_indexes
from satzoo.utils.config import validate_settings
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import start_backend_quietly

if TYPE_CHECKING:
    from satzoo.artifacts.autoencoder import Autoencoder

DONOR_CANDIDATE_COUNT = 4

# A TFLite interpreter is not reentrant, and one inference call already uses every core.
_INFERENCE_LOCK = threading.Lock()

# Samples another crop of the split: from the same scene if the argument is true, else from another location.
# Returns None if the sampled crop is unusable.
DonorSampler = Callable[[bool], Crop | None]


class Replacement(NamedTuple):
    """The image to blend into the mask, and the scene that its pixels were copied from, if any."""

    image: np.ndarray
    donor_name: str | None = None


@dataclass(frozen=True)
class ForgeryMethod:
    """One entry of the `generators` setting, with its model loaded."""

    name: str
    settings: GeneratorSettings
    predictor: Predictor | None = None
    band_indexes: Sequence[int] = ()  # of the model's bands within the dataset's bands
    # Directory names of the scenes to forge, and of their pristine counterparts. Empty selects all scenes.
    source_domains: frozenset[str] = frozenset()
    reference_domains: frozenset[str] = frozenset()
    autoencoder: "Autoencoder | None" = None
    custom: CustomGenerator | None = None
    # Identifies a function or model that was passed in memory, and so has no file to take a revision from.
    revision: str | None = None

    @property
    def model_name(self) -> str | None:
        """The name of the model or of the user's generator, if the method has one."""
        if self.predictor:
            return self.predictor.card.name
        return self.custom.name if self.custom else None

    @property
    def is_control(self) -> bool:
        """Whether the method pastes unmodified pixels, to measure how much a detector relies on the seam."""
        return self.settings.method == CONTROL_METHOD

    @property
    def shifts_color(self) -> bool:
        """Whether the method changes the mean color, as a local translation to another domain does."""
        return self.settings.method == "translate" and not self.settings.whole

    @property
    def pool(self) -> str:
        """The manifest's identifier for the pristine samples that the forgeries are compared with."""
        if self.shifts_color:
            return f"coloured like {self.name}"  # The spelling is part of the manifest format.
        return "+".join(sorted(self.reference_domains)) or DEFAULT_POOL

    @property
    def context_margin(self) -> int:
        """The context that the model requires around the image, in pixels."""
        return self.predictor.card.halo if self.predictor else 0

    def applies_to(self, scene: SourceScene) -> bool:
        """Return whether `scene` is in a source domain of this method."""
        return not self.source_domains or scene.domain in self.source_domains

    def generate_replacement(
        self, crop: Crop, mask: np.ndarray, rng: np.random.Generator, sample_donor: DonorSampler
    ) -> Replacement | None:
        """Return the replacement for `mask` in `crop`, or None if no source region or donor was found."""
        if self.predictor:
            return Replacement(self._run_model(self.predictor, crop, mask, int(rng.integers(2**31))))
        if self.custom:
            with _INFERENCE_LOCK:  # The user's code need not be thread-safe.
                return Replacement(self.custom.generate_image(crop.image, mask, int(rng.integers(2**31))))
        if self.autoencoder:
            image = crop.image.copy()
            with _INFERENCE_LOCK:
                image[..., self.band_indexes] = self.autoencoder.reconstruct_image(
                    image[..., self.band_indexes]
                )
            return Replacement(image)
        if self.settings.method == "resynthesize":
            return Replacement(resynthesize_image(crop.image, rng))
        if self.settings.method == "blur":
            return Replacement(retouching.blur_randomly(crop.image, rng))
        if self.settings.method == "heal":
            return Replacement(retouching.inpaint_randomly(crop.image, mask, rng))
        if self.settings.method == "inpaint":
            return Replacement(inpaint_region(crop.image, mask))
        if self.settings.method == "copy_move":
            shifted_image = apply_copy_move(crop.image, mask, rng)
            return None if shifted_image is None else Replacement(shifted_image, crop.scene.name)
        donors = [donor for _ in range(DONOR_CANDIDATE_COUNT) if (donor := sample_donor(self.is_control))]
        if not donors:
            return None
        if self.settings.method == "insert":
            return Replacement(
                retouching.fit_donor(donors[0].image, crop.image, mask, rng), donors[0].scene.name
            )
        donor = donors[select_best_candidate(crop.image, mask, [donor.image for donor in donors])]
        image = donor.image if self.is_control else match_color(donor.image, crop.image, mask)
        return Replacement(image, donor.scene.name)

    def create_record(self, roots: Sequence[Path]) -> GeneratorRecord:
        """Return the manifest entry of this method for a dataset that is forged from `roots`."""
        if self.custom:
            return GeneratorRecord(
                method=CUSTOM_METHOD, model=self.custom.name, weights_digest=self.custom.weights_digest
            )
        if not (self.predictor and self.settings.model):
            return GeneratorRecord(method=self.settings.method)
        card = self.predictor.card
        # A card names its training dataset but not the scenes. Training excludes only a `test` directory.
        training_roots = [root for root in roots if read_dataset_info(root).description == card.training_data]
        return GeneratorRecord(
            method=self.settings.method,
            model=card.name,
            weights_digest=None if self.revision else compute_weights_digest(self.settings.model),
            training_data=card.training_data,
            terms=card.terms,
            saw_test_scenes=any(
                not find_split_directories(root, card.domains, "test") for root in training_roots
            )
            or any(read_dataset_info(root / "test").description == card.training_data for root in roots),
        )

    def _run_model(self, predictor: Predictor, crop: Crop, mask: np.ndarray, seed: int) -> np.ndarray:
        pixels = Pixels(crop.pixels.reflectance[..., self.band_indexes], crop.pixels.valid)
        context_mask = np.zeros_like(pixels.valid)
        context_mask[crop.image_slices] = mask
        with _INFERENCE_LOCK:
            if self.settings.method == "translate":
                generated = predict_image(predictor, pixels)
            elif self.settings.method == "splice":
                generated = inpaint_mask(predictor, pixels, context_mask, seed)
            else:
                generated = remove_objects(predictor, pixels, context_mask, seed)
        require_finite(generated, predictor.card)
        image = crop.image.copy()
        image[..., self.band_indexes] = generated[crop.image_slices]
        return image


def load_forgery_methods(
    settings: ForgeSettings,
    bands: Sequence[str | None],
    is_8_bit: bool,
    generators: Mapping[str, Any] | None = None,
) -> list[ForgeryMethod]:
    """Create a method for each entry of `settings.generators`, for a dataset with `bands`.

    `generators` has the functions and models that were passed to `read_forge_settings`.
    """
    load_autoencoder = cache(_load_autoencoder)  # Local and whole generators share the weights.
    methods = []
    for name, generator in settings.generators.items():
        if generators and name in generators:
            methods.append(_adapt_generator(name, generators[name], settings, bands))
            continue
        if generator.method != "autoencode":
            methods.append(_load_method(name, settings, bands))
            continue
        if not is_8_bit:
            raise InputError(
                f"The generator {name} (method=autoencode) requires 8-bit RGB, "
                f"but {settings.source[0]} has more bits. Set render_sources=true."
            )
        band_indexes = list(find_band_indexes(tuple(bands), RGB, Path(settings.source[0])))
        autoencoder = load_autoencoder(generator.weights)
        methods.append(ForgeryMethod(name, generator, band_indexes=band_indexes, autoencoder=autoencoder))
    return methods


def _load_autoencoder(directory: str | None) -> "Autoencoder":
    start_backend_quietly()
    from satzoo.artifacts.autoencoder import Autoencoder  # The other methods run without Keras.

    return Autoencoder(directory)


def _load_method(name: str, settings: ForgeSettings, bands: Sequence[str | None]) -> ForgeryMethod:
    generator = settings.generators[name]
    if generator.model is None:
        return ForgeryMethod(name, generator)
    if generator.method == CUSTOM_METHOD and (path := find_model(generator.model)).suffix.lower() == ".keras":
        start_backend_quietly()
        from satzoo.artifacts.loading import is_third_party_model, load_any_keras_model  # Imports Keras.

        if is_third_party_model(model := load_any_keras_model(path)):
            custom = adapt_keras_model(model, path.stem, settings.size, len(bands))
            return ForgeryMethod(name, generator, custom=custom)
    task = None if generator.method == CUSTOM_METHOD else generator.method
    return _create_model_method(name, open_predictor(generator.model, task), settings, bands)


def _adapt_generator(
    name: str, generator: Any, settings: ForgeSettings, bands: Sequence[str | None]
) -> ForgeryMethod:
    """Create the method for a function, a Keras model, or a model from `satzoo.models`."""
    keras = sys.modules.get("keras")  # A function must not cause its import.
    if keras and isinstance(generator, keras.Model):
        from satzoo.artifacts.loading import is_third_party_model

        if not is_third_party_model(generator):
            method = _create_model_method(name, open_predictor(generator), settings, bands)
            return replace(method, revision=f"{compute_keras_digest(generator)}/{generator.reverse}")
        custom = adapt_keras_model(generator, name, settings.size, len(bands))
    else:
        custom = CustomGenerator(name, generator)
    revision = custom.compute_revision(settings.size, len(bands))
    return ForgeryMethod(name, settings.generators[name], custom=custom, revision=revision)


def _create_model_method(
    name: str, predictor: Predictor, settings: ForgeSettings, bands: Sequence[str | None]
) -> ForgeryMethod:
    """Create the method for a model with a card. With method=custom, the card's task is the method."""
    card = predictor.card
    if card.task not in LEARNED_METHODS or card.band_mapping:
        raise InputError(
            f"The generator {name} must return an image with the bands of its input, but {card.name} "
            f"{f'maps {card.band_mapping}' if card.band_mapping else f'has task={card.task}'}."
        )
    if card.task == "remove" and not settings.masks.objects:
        raise InputError(f"The generator {name} removes annotated objects. Set masks.objects=true.")
    values = settings.generators[name].model_dump() | {"method": card.task}
    generator = validate_settings(GeneratorSettings, values, f"generators.{name}")
    band_indexes = list(find_band_indexes(tuple(bands), card.bands, Path(settings.source[0])))
    directory_names = [
        frozenset(directory_name.lower() for directory_name in settings.domains.get(domain, [domain]))
        for domain in (card.source_and_target_domains if generator.method == "translate" else ())
    ]
    source_domains, target_domains = directory_names or (frozenset[str](), frozenset[str]())
    # A local forgery is mostly source imagery, so its pristine counterparts come from the source domain.
    reference_domains = target_domains if generator.whole else source_domains
    return ForgeryMethod(name, generator, predictor, band_indexes, source_domains, reference_domains)
