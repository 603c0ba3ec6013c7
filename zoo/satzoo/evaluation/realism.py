"""The realism of generated imagery: its KID from real held-out imagery, on ImageNet ResNet-50 features.

No training loss uses these features, so a model cannot score well by imitating the measure.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from satzoo.artifacts.imagenet import load_imagenet
from satzoo.artifacts.predictors import Predictor
from satzoo.evaluation.data import EvaluationData
from satzoo.inference.inpainting import inpaint_mask
from satzoo.inference.windows import predict_image
from satzoo.metrics.kid import compute_kid
from satzoo.models.networks.backbones import Backbone
from satzoo.rasters import Pixels, tile_windows
from satzoo.rasters.display import select_display_bands
from satzoo.reports.contents import Table
from satzoo.transforms.codecs import is_8_bit
from satzoo.utils.errors import InputError

TILE_SIZE = 64
MAX_TILES_PER_SCENE = 16  # So that no large scene dominates.
MAX_TILE_COUNT = 1000
UPSAMPLING_FACTOR = 2  # Otherwise the network's stem would discard most of the texture.
HALF_GRAY_REFLECTANCE = 0.15

TileSlices = tuple[slice, slice]


def evaluate_realism(
    predictor: Predictor, data: EvaluationData, weights_directory: str | Path | None
) -> Table:
    """Return the KID of the model's output, of a translator's input, and of the real reference imagery."""
    card, network = predictor.card, _build_feature_network(weights_directory)
    source_index, target_index = (
        (int(card.reverse), int(not card.reverse)) if len(data.held_out) == 2 else (0, 0)
    )
    band_count = len(card.bands)
    tiles = {
        "real": _collect_tiles(data.iterate_images(target_index), np.s_[-band_count:]),
        "other_real_scenes": _collect_tiles(data.iterate_reference_images(target_index), np.s_[-band_count:]),
    }
    if card.task == "splice":
        # A fill depends on its context, so it is compared with other tiles than the one that it replaces.
        tiles |= {"model": _inpaint_tiles(predictor, data), "real": tiles["real"][1::2]}
    else:
        tiles["input"] = _collect_tiles(data.iterate_images(source_index), np.s_[:band_count])
        tiles["model"] = _collect_tiles(_translate_images(predictor, data, source_index), np.s_[:])
    if min(map(len, tiles.values())) < 2:
        raise InputError(
            f"--kid requires at least 4 valid tiles of {TILE_SIZE} px per split. Pass more data."
        )
    has_8_bits = is_8_bit(tiles["real"])
    features = {
        name: network.predict(_render_tiles(images, card.bands, has_8_bits), verbose=0)
        for name, images in tiles.items()
    }
    real_features = features.pop("real")
    return {
        name: {"kid": compute_kid(features[name], real_features), "tiles": len(features[name])}
        for name in ("model", "input", "other_real_scenes")
        if name in features
    }


def _iterate_tiles(images: Iterable[tuple[str, Pixels]]) -> Iterator[tuple[Pixels, TileSlices]]:
    """Yield a fixed random selection of the complete, valid tiles of each scene."""
    counts: dict[str, int] = defaultdict(int)
    for scene_name, pixels in images:
        height, width = pixels.valid.shape
        windows = list(tile_windows(height, width, TILE_SIZE))
        for index in np.random.default_rng(0).permutation(len(windows)):
            slices = windows[index].toslices()
            if counts[scene_name] < MAX_TILES_PER_SCENE and pixels.valid[slices].sum() == TILE_SIZE**2:
                counts[scene_name] += 1
                yield pixels, slices
        if sum(counts.values()) >= MAX_TILE_COUNT:
            return


def _collect_tiles(images: Iterable[tuple[str, Pixels]], band_slice: slice) -> np.ndarray:
    return np.array(
        [pixels.reflectance[slices][..., band_slice].copy() for pixels, slices in _iterate_tiles(images)]
    )


def _translate_images(
    predictor: Predictor, data: EvaluationData, domain_index: int
) -> Iterator[tuple[str, Pixels]]:
    for scene_name, (image, valid) in data.iterate_images(domain_index):
        source = np.ascontiguousarray(image[..., : len(predictor.card.bands)])
        yield scene_name, Pixels(predict_image(predictor, Pixels(source, valid)), valid)


def _inpaint_tiles(predictor: Predictor, data: EvaluationData) -> np.ndarray:
    """Return every second tile, with the inscribed disk generated."""
    disk = np.hypot(*(np.indices((TILE_SIZE, TILE_SIZE)) - (TILE_SIZE - 1) / 2)) < TILE_SIZE / 2
    tiles = []
    for seed, (pixels, slices) in enumerate(islice(_iterate_tiles(data.iterate_images()), 0, None, 2)):
        mask = np.zeros_like(pixels.valid)
        mask[slices] = disk
        tiles.append(inpaint_mask(predictor, pixels, mask, seed)[slices].copy())
    return np.array(tiles)


def _render_tiles(tiles: np.ndarray, bands: Sequence[str | None], has_8_bits: bool) -> np.ndarray:
    """Apply one fixed tone curve, which clips neither forest nor snow, unless the tiles are for display."""
    rgb = tiles[..., select_display_bands(bands)].clip(0)
    return rgb.clip(0, 1) if has_8_bits else rgb / (rgb + HALF_GRAY_REFLECTANCE)


def _build_feature_network(weights_directory: str | Path | None) -> keras.Model:
    backbone, rgb = (
        load_imagenet(Backbone("resnet50"), weights_directory),
        keras.Input((TILE_SIZE, TILE_SIZE, 3)),
    )
    upsampled = keras.layers.UpSampling2D(UPSAMPLING_FACTOR, interpolation="bilinear")(rgb)
    return keras.Model(rgb, backbone.compute_pooled_features(upsampled))
