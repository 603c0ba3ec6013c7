"""Small model configurations for the shared tests. A new method needs an entry in `MODEL_CASES`."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from forgeries import add_forgeries, write_forgeries
from imagery import RGBN, make_reflectance, write_scene
from labelled import CLASSES, add_objects, write_coco
from satzoo.models import METHODS

CROP_SIZE, STEP_COUNT = 32, 6


def simulate_winter(reflectance):
    """Apply a per-pixel mapping that a translator can learn."""
    return (0.9 - 2 * reflectance[..., ::-1]).clip(0.01).astype(np.float32)


def make_pair(images):
    return images, simulate_winter(images)


def get_generator_shapes(model, height, width):
    return {"generated": (height, width, model.band_count)}


def get_object_detector_shapes(model, height, width):
    grid_shape = [-(-size // model.stride) * model.stride // model.output_stride for size in (height, width)]
    return {"centres": (*grid_shape, len(model.classes)), "boxes": (*grid_shape, 4)}


def get_pixel_detector_shapes(model, height, width):
    return {"probability": (height, width, 1), "evidence": (-(-height // 8), -(-width // 8), 1), "score": ()}


def get_classifier_shapes(model, height, width):
    return {"evidence": (1, 1, 1), "score": ()}


class ModelCase(NamedTuple):
    recipe: str
    model_kwargs: dict  # Constructor arguments that keep the tests fast.
    make_batch: Callable = lambda images: images  # Converts reflectance [B, H, W, C] to a training batch.
    get_output_shapes: Callable = get_generator_shapes  # The shape of each served output for one image.
    write_data: Callable | None = None  # Writes a dataset, if that of the recipe is not bundled.
    bands: tuple = RGBN  # Expected on the card.
    terms: str = "Copernicus"  # Expected on the card.


create_detector_case = partial(
    ModelCase,
    make_batch=add_forgeries,
    get_output_shapes=get_pixel_detector_shapes,
    write_data=write_forgeries,
    terms="made up",
)

MODEL_CASES = {
    "pix2pix": ModelCase(
        "pix2pix_alps", {"width": 4, "levels": 2, "discriminator_filters": [4, 4]}, make_pair
    ),
    "pix2pixhd": ModelCase(
        "pix2pixhd_removal",
        {"width": 4, "discriminator_filters": [4, 4]},
        make_pair,
        bands=RGBN[:3],
        terms="Ecological Observatory",
    ),
    "cyclegan": ModelCase(
        "cyclegan_landcover",
        {"width": 4, "residual_blocks": 1, "discriminator_filters": [4, 4], "pool_size": 3},
        make_pair,
    ),
    "igpt": ModelCase("igpt_splice", {"layers": 2, "width": 8, "palette_size": 16, "context": 8}),
    "vit": ModelCase("vit_splice", {"layers": 2, "width": 8, "window": 16}),
    "diffusion": ModelCase("diffusion_splice", {"width": 4, "levels": 2, "sampling_steps": 2}),
    "objects": ModelCase(
        "objects_aerial",
        {"classes": list(CLASSES), "blocks": 1, "width": 8, "pretrained": False},
        add_objects,
        get_object_detector_shapes,
        partial(write_coco, count=20),
        bands=RGBN[:3],
        terms="made up",
    ),
    "localiser": create_detector_case("detector_rgbn", {"filters": 4, "width": 1, "context": "full"}),
    "photo_localiser": create_detector_case(
        "detector_photos",
        {"filters": 2, "width": 2},
        write_data=partial(write_forgeries, band_count=3, dtype="uint8"),
        bands=RGBN[:3],
    ),
    "one_class": create_detector_case("one_class_rgbn", {"components": 2}),
    "classifier": create_detector_case("baseline_cnn", {"width": 4}, get_output_shapes=get_classifier_shapes),
}


def select_test_cases(all_cases, default_cases):
    """Return `default_cases` for a slow test, or `all_cases` if SATZOO_TEST_EVERY_METHOD is set."""
    return list(all_cases) if os.environ.get("SATZOO_TEST_EVERY_METHOD") else default_cases


def create_small_model(method, bands=4, **changes):
    return METHODS[method](bands, **MODEL_CASES[method].model_kwargs | changes)


def get_fast_overrides(method):
    """Return the recipe overrides for a run of `STEP_COUNT` steps with the small model."""
    case = MODEL_CASES[method]
    return {
        **{f"model.{key}": value for key, value in case.model_kwargs.items()},
        "data.crop": CROP_SIZE,
        "train.steps": STEP_COUNT,
        "train.batch_size": 2,
        "train.validations": 1,
    }


def perturb_weights(model, stddev=0.1):
    """Add noise to the weights, so that layers that are initialized to zero affect the output."""
    rng, trainable_ids = np.random.default_rng(0), set(map(id, model.trainable_weights))
    for weight in model.weights:
        if weight.name in ("kernel", "bias") or id(weight) in trainable_ids:
            weight.assign(weight.numpy() + rng.normal(0, stddev, weight.shape))
    return model


def make_images(count=2, size=CROP_SIZE, bands=4, seed=0):
    return np.stack([make_reflectance(size, size, bands, seed + index) for index in range(count)])


def make_training_batch(model, count=2, size=CROP_SIZE):
    case = next(MODEL_CASES[method] for method, model_class in METHODS.items() if type(model) is model_class)
    return case.make_batch(make_images(count, size, model.band_count))


def make_serving_inputs(model, height=40, width=56):
    signature = model.get_input_signature()
    mask = np.zeros((1, height, width, 1), np.float32)
    # iGPT's sampling time is proportional to the masked area.
    mask[:, height // 4 :, width // 4 :][:, : min(height // 8 + 1, 33), : min(width // 8 + 1, 33)] = 1
    inputs = {
        "image": make_reflectance(height, width, signature["image"].shape[-1], 9)[None],
        "mask": mask,
        "seed": np.array([5], np.int32),
    }
    return {name: inputs[name] for name in signature}


def run_serve(model, inputs=None):
    outputs = model.serve(**inputs or make_serving_inputs(model))
    return {name: np.array(output) for name, output in outputs.items()}


def predict_generated(model, inputs=None):
    return run_serve(model, inputs)["generated"]


def write_pairs(root, directories=("summer", "winter"), count=2, shape=(48, 80), **options):
    """Write `count` aligned scenes to each of the two `directories` under `root`."""
    for index in range(count):
        pair, origin = make_pair(make_reflectance(*shape, seed=index)), (500_000 + 5000 * index, 5_200_000)
        for directory, reflectance in zip(directories, pair, strict=True):
            write_scene(root / directory / f"place{index}.tif", reflectance, origin=origin, **options)
    return root
