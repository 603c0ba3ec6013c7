"""Generation of one sample. Pristine and forged samples use the same code path, except for the edit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from rasterio.windows import intersect

from satzoo.datasets.forged_manifest import DEFAULT_POOL, PRISTINE_TILE_SIZE, Sample
from satzoo.rasters import Grid, Provenance, write_single_band
from satzoo.rasters.writers.uniform import UniformWriter
from satzoo.synthesis.color_index import ColorIndex
from satzoo.synthesis.config import WHOLE_IMAGE_METHODS, ForgeSettings, Postprocessing
from satzoo.synthesis.crops import Crop, CropReader, sample_window
from satzoo.synthesis.masks import (
    count_objects,
    create_object_mask,
    create_segment_mask,
    find_count_matched_window,
    find_removable_objects,
)
from satzoo.synthesis.methods import ForgeryMethod
from satzoo.synthesis.postprocessing import apply_postprocessing
from satzoo.synthesis.sources import SourceScene
from satzoo.synthesis.specs import SampleSpec
from satzoo.transforms.blending import blend_region
from satzoo.utils.band_names import find_band_indexes
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

MAX_ATTEMPT_COUNT = 100
MIN_CONTEXT_MARGIN = 32  # pixels, for an object's shadow and the resampling kernel


@dataclass(frozen=True)
class _SampleContent:
    """A sample in memory. `mask` is None if it is pristine."""

    crop: Crop
    image: np.ndarray
    object_count: int | None = None
    mask: np.ndarray | None = None
    donor_name: str | None = None


@dataclass(frozen=True)
class SampleBuilder:
    """Generates samples and writes them to `output_directory`. `build_sample` is thread-safe."""

    settings: ForgeSettings
    reader: CropReader
    writer: UniformWriter
    output_directory: Path

    def build_sample(self, spec: SampleSpec) -> Sample | None:
        """Write the files of `spec` and return its manifest entry, or None for a tile with nodata."""
        seed = int(compute_digest(self.settings.seed, spec.seed_key), 16) % 2**31
        if spec.method is None:
            tile_size = min(PRISTINE_TILE_SIZE, self.settings.size)
            crop = self.reader.read_crop(spec.scenes[0], spec.window, tile_size, MIN_CONTEXT_MARGIN)
            return self._write_sample(spec, seed, _SampleContent(crop, crop.image)) if crop.is_valid else None
        for attempt_index in range(MAX_ATTEMPT_COUNT):
            if content := self._generate_content(
                spec, spec.method, np.random.default_rng([seed, attempt_index])
            ):
                return self._write_sample(spec, seed, content)
        requirement = (
            "an object that satisfies masks.share and masks.classes and is not marked iscrowd"
            if self.settings.masks.objects
            else "a usable region"
        )
        raise InputError(
            f"{self.settings.source[0]}: for the generator {spec.method.name}, none of {MAX_ATTEMPT_COUNT} "
            f"random crops of the {spec.split} split is free of nodata and contains {requirement}. "
            f"Add scenes, or change size={self.settings.size}."
        )

    @cached_property
    def _color_index(self) -> ColorIndex:
        return ColorIndex(self.reader, self.settings.size)

    def _generate_content(
        self, spec: SampleSpec, method: ForgeryMethod, rng: np.random.Generator
    ) -> _SampleContent | None:
        """Make one attempt at `spec`. Return None if the sampled crop is unusable."""
        size, mask_settings = self.settings.size, self.settings.masks
        # The pristine counterpart of a color-shifting forgery is selected by the color of that forgery.
        requires_forgery = spec.role != "real" or method.shifts_color
        scene, target = self._sample_scene(spec.scenes, rng), None
        if mask_settings.objects and not method.settings.whole:
            if not (objects := find_removable_objects(scene, mask_settings, size)):
                return None
            target = objects[rng.integers(len(objects))]
        window = sample_window(scene, size, rng, target)
        if target and not requires_forgery:
            window, target = find_count_matched_window(scene, window, target, size, rng), None
        crop = self.reader.read_crop(scene, window, size, max(method.context_margin, MIN_CONTEXT_MARGIN))
        if not crop.is_valid:
            return None
        object_count = None if scene.objects is None else count_objects(scene, window, target)
        if not requires_forgery:
            return _SampleContent(crop, crop.image, object_count)

        if method.settings.whole:
            mask = np.ones((size, size), bool)
        else:
            mask = (
                create_object_mask(crop, target) if target else create_segment_mask(crop, mask_settings, rng)
            )
        sample_donor = partial(self._sample_donor, spec.scenes, crop, rng)
        if not (mask.any() and (replacement := method.generate_replacement(crop, mask, rng, sample_donor))):
            return None
        image = crop.quantize_reflectance(
            blend_region(crop.image, replacement.image, mask, mask_settings.feather)
        )
        if np.array_equal(image, crop.quantize_reflectance(crop.image)):
            return None
        if spec.role == "real":
            return self._find_color_matched_content(image, spec.split_scenes, rng)
        return _SampleContent(crop, image, object_count, mask, replacement.donor_name)

    def _find_color_matched_content(
        self, forgery: np.ndarray, scenes: Sequence[SourceScene], rng: np.random.Generator
    ) -> _SampleContent | None:
        if not (match := self._color_index.find_similar_window(forgery, scenes, rng)):
            return None
        scene, window = match
        crop = self.reader.read_crop(scene, window, self.settings.size, MIN_CONTEXT_MARGIN)
        object_count = None if scene.objects is None else count_objects(scene, window)
        return _SampleContent(crop, crop.image, object_count) if crop.is_valid else None

    def _sample_donor(
        self, scenes: Sequence[SourceScene], crop: Crop, rng: np.random.Generator, from_same_scene: bool
    ) -> Crop | None:
        if from_same_scene:
            donor_scene = crop.scene
        else:
            other_scenes = [scene for scene in scenes if scene.location_id != crop.scene.location_id]
            donor_scene = self._sample_scene(other_scenes, rng)
        window = sample_window(donor_scene, self.settings.size, rng)
        if from_same_scene and intersect(window, crop.window):
            # A small scene may have no disjoint window, so an offset of half the window size is sufficient.
            offset = max(abs(window.col_off - crop.window.col_off), abs(window.row_off - crop.window.row_off))
            if offset < window.width // 2:
                return None
        donor = self.reader.read_crop(donor_scene, window, self.settings.size)
        return donor if donor.is_valid else None

    def _write_sample(self, spec: SampleSpec, seed: int, content: _SampleContent) -> Sample:
        file_name = f"{compute_digest(self.settings.seed, spec.key)}.tif"
        scene, grid, method = content.crop.scene, content.crop.grid, spec.method
        if self.settings.postprocessing:
            content, grid = self._postprocess_content(content, seed, self.settings.postprocessing)
        sample = Sample(
            path=f"{spec.split}/{spec.role}/{file_name}",
            split=spec.split,
            role=spec.role,
            source=scene.name,
            place=scene.location_id,
            domain=scene.domain,
            pool=method.pool if method else DEFAULT_POOL,
            window=content.crop.window.flatten(),
            donor=content.donor_name,
            objects=content.object_count,
            seed=seed,
            licence=scene.license,
        )
        provenance = None
        if method and content.mask is not None:
            model_name, is_local = method.model_name, not method.settings.whole
            provenance = Provenance(
                model_name or method.settings.method,
                seed,
                is_local,
                learned=bool(model_name or method.settings.method in WHOLE_IMAGE_METHODS),
            )
            sample.generator, sample.extent = method.name, "local" if is_local else "whole"
            sample.mask = f"{spec.split}/masks/{file_name}"
            mask_path = self.output_directory / sample.mask
            with write_single_band(grid, mask_path, np.uint8, overwrite=True) as mask_writer:
                mask_writer.write(grid.full_window, content.mask * 255)
        self.writer.write(self.output_directory / sample.path, content.image, grid, provenance)
        return sample

    def _postprocess_content(
        self, content: _SampleContent, seed: int, settings: Postprocessing
    ) -> tuple[_SampleContent, Grid]:
        """A forgery and its pristine counterpart have one `seed`, and so get the same steps."""
        image, has_mask = content.image, content.mask is not None
        if settings.true_color:
            band_indexes = find_band_indexes(
                tuple(self.reader.bands), self.writer.bands, content.crop.scene.path
            )
            image = image.take(band_indexes, axis=-1)
        mask = np.zeros(image.shape[:2], bool) if content.mask is None else content.mask
        rng = np.random.default_rng([seed, MAX_ATTEMPT_COUNT])  # Not the seed of any attempt.
        image, mask, is_resampled = apply_postprocessing(
            image, mask, settings, self.writer.dtype == np.uint8, rng
        )
        grid = Grid(*mask.shape) if is_resampled else content.crop.grid
        return replace(content, image=image, mask=mask if has_mask else None), grid

    def _sample_scene(self, scenes: Sequence[SourceScene], rng: np.random.Generator) -> SourceScene:
        """Sample in proportion to the square root of the area, so that one large scene does not dominate.

        With `balance_domains` that rule applies to whole directories, so that many small files do not either.
        """
        areas = np.array([scene.window.width * scene.window.height for scene in scenes])
        weights = np.sqrt(areas)
        if self.settings.balance_domains:
            domain_indexes = np.unique([scene.domain for scene in scenes], return_inverse=True)[1]
            weights = areas / np.sqrt(np.bincount(domain_indexes, areas))[domain_indexes]
        return scenes[rng.choice(len(scenes), p=weights / weights.sum())]
