"""The `serving_bytes` signature of 8-bit models, whose images are PNG or JPEG files.

In TF Serving's REST API, a string output is base64-encoded only if its name ends in `_bytes`.
"""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from satzoo.artifacts.card import Card
from satzoo.bands import BandSpec
from satzoo.rasters.display import RGB

BYTES_SIGNATURE_KEY = "serving_bytes"
BYTES_SUFFIX = "_bytes"
MAX_PIXEL_COUNT = 2048 * 2048  # A small file can declare any size, and a model needs about 1 kB per pixel.

# Its shape depends on the image size, so it would prevent a batch of different sizes.
_OMITTED_OUTPUT_NAME = "evidence"
_MAX_CHANNEL_COUNT = 4
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_SIZE_OFFSET, _PNG_BIT_DEPTH_OFFSET = 16, 24

_Tensors = dict[str, tf.Tensor]


def supports_bytes_signature(card: Card) -> bool:
    """Return whether the model takes 8-bit imagery that fits a PNG. RGB of unknown bit depth counts."""
    coverage = card.detection or card.coverage
    bit_depth = coverage and coverage.bit_depth
    is_8_bit = bit_depth == 8 if bit_depth else set(card.bands) == set(RGB)
    # A removal model takes signed features instead of an image.
    takes_image = card.features is None and (not card.band_mapping or _is_image(card.band_mapping.source))
    return is_8_bit and takes_image and len(card.bands) <= _MAX_CHANNEL_COUNT


def get_generated_bands(card: Card) -> Sequence[str | None]:
    """Return the bands of the output `generated`, or none if it is not an 8-bit image, such as elevation."""
    if card.band_mapping is None:
        return card.bands
    return [band.name for band in card.band_mapping.target] if _is_image(card.band_mapping.target) else []


def get_channel_indexes(bands: Sequence[str | None]) -> list[int]:
    """Return the file's channel for each of `bands`. Red, green and blue are first, as in any image file."""
    if not set(RGB) <= set(bands):
        return list(range(len(bands)))
    return [RGB.index(band) if band in RGB else len(RGB) for band in bands]


def trace_bytes_signature(
    serve: ConcreteFunction, bands: Sequence[str | None], generated_bands: Sequence[str | None]
) -> ConcreteFunction:
    """Return a function that decodes each image of a batch, calls `serve` on it, and encodes the outputs."""
    channel_indexes, generated_indexes = get_channel_indexes(bands), get_channel_indexes(generated_bands)
    channel_counts = {"image": len(bands), "mask": 1, "generated": len(generated_bands), "probability": 1}

    def get_encoded_spec(name: str, batch: tf.TensorSpec, batch_shape: list[None]) -> tf.TensorSpec:
        if name in channel_counts and batch.shape.is_compatible_with(
            [None, None, None, channel_counts[name]]
        ):
            return tf.TensorSpec(batch_shape, tf.string, name + BYTES_SUFFIX)
        return tf.TensorSpec(batch_shape + batch.shape[1:], batch.dtype, name)

    input_specs = [
        get_encoded_spec(spec.name, spec, [None])
        for spec in tf.nest.flatten(serve.structured_input_signature)
    ]
    row_specs = {
        name: get_encoded_spec(name, output, [])
        for name, output in serve.structured_outputs.items()
        if name != _OMITTED_OUTPUT_NAME
    }

    def serve_row(row: _Tensors) -> _Tensors:
        inputs = _decode_inputs(row, channel_indexes)
        outputs = serve(**{name: tensor[None] for name, tensor in inputs.items()})
        outputs = {name: outputs[name][0] for name in row_specs}
        for name, spec in row_specs.items():
            if spec.dtype == tf.string:
                outputs[name] = _encode_png(outputs[name], generated_indexes if name == "generated" else [0])
        return outputs

    def serve_batch(**inputs: tf.Tensor) -> _Tensors:
        outputs = tf.map_fn(serve_row, inputs, fn_output_signature=row_specs, parallel_iterations=1)
        return {spec.name: outputs[name] for name, spec in row_specs.items()}

    function = tf.function(serve_batch, autograph=False)
    return function.get_concrete_function(**{spec.name: spec for spec in input_specs})


def _is_image(bands: Sequence[BandSpec]) -> bool:
    return len(bands) <= _MAX_CHANNEL_COUNT and all(
        band.is_reflectance and band.dtype in (None, "uint8") for band in bands
    )


def _decode_inputs(row: _Tensors, channel_indexes: Sequence[int]) -> _Tensors:
    inputs, band_count = dict(row), len(channel_indexes)
    pixels = _decode_file(inputs.pop("image_bytes"), "image_bytes", channel_count=0)
    channel_count = tf.shape(pixels)[-1]
    # A gray or RGB file may also have an alpha channel, which is ignored.
    has_bands = (channel_count >= band_count) & (channel_count <= band_count + band_count % 2)
    with tf.control_dependencies([tf.Assert(has_bands, [f"image_bytes must have {band_count} channel(s)."])]):
        inputs["image"] = tf.cast(tf.gather(pixels, channel_indexes, axis=-1), tf.float32) / 255
    if "mask_bytes" in inputs:
        mask = _decode_file(inputs.pop("mask_bytes"), "mask_bytes", channel_count=1)
        has_size = tf.reduce_all(tf.equal(tf.shape(mask)[:2], tf.shape(pixels)[:2]))
        with tf.control_dependencies([tf.Assert(has_size, ["mask_bytes must have the size of the image."])]):
            # This threshold suits masks of 0 and 1, and ignores the noise in a JPEG mask of 0 and 255.
            inputs["mask"] = tf.cast(mask > tf.reduce_max(mask) // 2, tf.float32)
    return inputs


def _decode_file(content: tf.Tensor, name: str, channel_count: int) -> tf.Tensor:
    """Return uint8 [H, W, C] after checking the header. With `channel_count=0`, C is that of the file."""
    is_png = tf.equal(tf.strings.substr(content, 0, len(_PNG_SIGNATURE)), _PNG_SIGNATURE)
    header = tf.io.decode_raw(content, tf.uint8, fixed_length=_PNG_BIT_DEPTH_OFFSET + 1)
    has_format = tf.io.is_jpeg(content) | (is_png & (header[_PNG_BIT_DEPTH_OFFSET] <= 8))
    with tf.control_dependencies([tf.Assert(has_format, [f"{name} must be an 8-bit PNG or JPEG file."])]):
        size = tf.cond(
            is_png,
            lambda: tf.io.decode_raw(
                tf.strings.substr(content, _PNG_SIZE_OFFSET, 8), tf.int32, little_endian=False
            ),
            lambda: tf.io.extract_jpeg_shape(content)[:2],
        )
    is_small = tf.reduce_prod(tf.cast(size, tf.int64)) <= MAX_PIXEL_COUNT
    message = f"{name} has more than {MAX_PIXEL_COUNT:,} pixels. Send the image in windows."
    with tf.control_dependencies([tf.Assert(is_small, [message])]):
        # This operation also decodes PNG. The default DCT would give other pixels than GDAL and Pillow.
        return tf.io.decode_jpeg(content, channel_count, dct_method="INTEGER_ACCURATE")


def _encode_png(image: tf.Tensor, channel_indexes: Sequence[int]) -> tf.Tensor:
    channels = tf.gather(image, tf.math.invert_permutation(channel_indexes), axis=-1)
    return tf.io.encode_png(tf.saturate_cast(tf.round(channels * 255), tf.uint8))
