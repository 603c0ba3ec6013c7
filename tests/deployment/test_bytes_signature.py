"""The `serving_bytes` signature, which takes PNG and JPEG files."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import satzoo
from satzoo.artifacts.card import Card, ImageryCoverage
from satzoo.artifacts.predictors import open_predictor
from satzoo.deployment.bytes_signature import (
    get_generated_bands,
    supports_bytes_signature,
    trace_bytes_signature,
)
from toy import ToyDetector

RGB = ("red", "green", "blue")
CARD_FIELDS = {"name": "a", "method": "a", "task": "translate", "data_kind": "paired", "halo": 0, "stride": 1}


def make_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def encode_image(pixels, image_format="PNG"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), image_format)
    return stream.getvalue()


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.fixture(scope="module")
def splice_bytes():
    """The signature of a splicer with the bands blue, red and green, which sets masked blue to `seed`."""

    def splice(image, mask, seed):
        value = tf.cast(seed, tf.float32)[:, None, None, None] / 255
        return {"generated": tf.where(mask * [1, 0, 0] > 0, value, image)}

    specs = {
        "image": tf.TensorSpec((None, None, None, 3), name="image"),
        "mask": tf.TensorSpec((None, None, None, 1), name="mask"),
        "seed": tf.TensorSpec((None,), tf.int32, "seed"),
    }
    serve = tf.function(splice, autograph=False).get_concrete_function(**specs)
    signature = trace_bytes_signature(serve, *[("blue", "red", "green")] * 2)

    def call_signature(image, mask, seed=7):
        inputs = {"image_bytes": [image], "mask_bytes": [mask], "seed": [seed]}
        outputs = signature(**{name: tf.constant(batch) for name, batch in inputs.items()})
        return decode_image(outputs["generated_bytes"][0].numpy())

    return call_signature


def test_exported_detector_scores_png_and_jpeg_of_different_sizes_in_one_batch(tmp_path):
    directory = satzoo.export(ToyDetector(("blue", "green", "red"), width=4), tmp_path)
    files = [encode_image(make_pixels(16, 24, 3)), encode_image(make_pixels(40, 32, 3), "JPEG")]
    outputs = tf.saved_model.load(str(directory)).signatures["serving_bytes"](image_bytes=files)
    assert set(outputs) == {"probability_bytes", "score"}
    for index, content in enumerate(files):
        expected = open_predictor(directory)(image=decode_image(content)[None, ..., ::-1] / np.float32(255))
        assert outputs["score"][index].numpy() == pytest.approx(expected["score"][0], abs=1e-6)
        probability = decode_image(outputs["probability_bytes"][index].numpy())
        np.testing.assert_allclose(probability, expected["probability"][0, ..., 0] * 255, atol=0.501)


@pytest.mark.parametrize(
    ("channel_count", "image_format", "mask_value"), [(3, "PNG", 1), (4, "PNG", 255), (3, "JPEG", 255)]
)
def test_splicer_changes_only_masked_pixels_of_named_band(
    splice_bytes, channel_count, image_format, mask_value
):
    image, mask = encode_image(make_pixels(20, 30, channel_count), image_format), np.zeros((20, 30), np.uint8)
    mask[3:9, 5:17] = mask_value
    expected = decode_image(image)[..., :3].copy()
    expected[3:9, 5:17, 2] = 7
    np.testing.assert_array_equal(splice_bytes(image, encode_image(mask, image_format)), expected)


PNG, JPEG = (encode_image(make_pixels(8, 8, 3), image_format) for image_format in ("PNG", "JPEG"))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (b"", "image_bytes must be an 8-bit PNG or JPEG"),
        (encode_image(make_pixels(8, 8, 3), "BMP"), "image_bytes must be an 8-bit PNG or JPEG"),
        (encode_image(np.zeros((8, 8), np.uint16)), "image_bytes must be an 8-bit PNG or JPEG"),
        (encode_image(make_pixels(8, 8)), "image_bytes must have 3 channel"),
        (encode_image(make_pixels(8, 9, 3)), "mask_bytes must have the size of the image"),
        (PNG[:16] + struct.pack(">II", 2049, 2048) + PNG[24:], "more than 4,194,304 pixels"),
        (
            JPEG.replace(b"\x08\x00\x08\x00\x08\x03", b"\x08\x10\x00\x10\x00\x03"),
            "more than 4,194,304 pixels",
        ),
    ],
    ids=["empty", "bmp", "16_bit", "gray", "mask_size", "large_png", "large_jpeg"],
)
def test_unsupported_file_fails_request_with_cause(splice_bytes, image, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        splice_bytes(image, encode_image(make_pixels(8, 8)))


@pytest.mark.parametrize(
    ("bands", "bit_depth", "features", "expected"),
    [
        (RGB, 8, None, True),
        (RGB, None, None, True),
        ((*RGB, "nir"), 8, None, True),
        (RGB, 16, None, False),
        ((*RGB, "nir"), None, None, False),
        ((*RGB, "nir", "swir16"), 8, None, False),
        (RGB, 8, "canny", False),
    ],
)
def test_supports_bytes_signature_requires_8_bit_image_input(bands, bit_depth, features, expected):
    card = Card(bands=bands, coverage=ImageryCoverage(bit_depth=bit_depth), features=features, **CARD_FIELDS)
    assert supports_bytes_signature(card) is expected


@pytest.mark.parametrize(
    ("target", "expected"),
    [(["nir"], ["nir"]), (["elevation:m"], []), ([{"name": "nir", "dtype": "uint16"}], [])],
)
def test_only_8_bit_reflectance_target_is_encoded(target, expected):
    card = Card(bands=RGB, band_mapping={"source": RGB, "target": target}, **CARD_FIELDS)
    assert (supports_bytes_signature(card), get_generated_bands(card)) == (True, expected)
