"""Round trips through lossy image codecs. Images are float32 [height, width, bands]."""

import io
from typing import Any, Literal

import numpy as np
from PIL import Image

Codec = Literal["jpeg", "webp", "jpeg2000"]


def transcode_integers(values: np.ndarray, codec: Codec, level: float, **options: Any) -> np.ndarray:
    """Encode and decode a uint8 RGB or single-band array.

    Args:
        values: uint8 [height, width, 3] or [height, width]. JPEG 2000 also takes uint16 [height, width].
        codec: The codec.
        level: The quality from 1 to 100 or, for JPEG 2000, the compression ratio.
        options: Further options of Pillow's encoder, such as `subsampling`.
    """
    if codec == "jpeg2000":
        options |= {"quality_layers": [level], "irreversible": True, "mct": int(values.ndim == 3)}
    else:
        options["quality"] = int(level)
    source, buffer = Image.fromarray(np.ascontiguousarray(values)), io.BytesIO()
    source.save(buffer, codec, **options)
    return np.asarray(Image.open(buffer).convert(source.mode))


def compress_image(image: np.ndarray, codec: Codec, level: float) -> np.ndarray:
    """Encode and decode `image` at `level`, as in `transcode_integers`.

    An 8-bit RGB image is encoded in color, and any other image band by band. Bands of more than 8 bits are
    stretched to the codec's range: 16 bits for JPEG 2000, and otherwise 8.
    """
    has_8_bits = is_8_bit(image)
    dtype = np.uint16 if codec == "jpeg2000" and not has_8_bits else np.uint8
    minimum, span = (0, 1) if has_8_bits else (image.min(axis=(0, 1)), np.ptp(image, axis=(0, 1)) + 1e-9)
    values = np.rint((image - minimum) / span * np.iinfo(dtype).max).astype(dtype)
    planes = [values] if has_8_bits and image.shape[-1] == 3 else np.moveaxis(values, -1, 0)
    decoded = np.dstack([transcode_integers(plane, codec, level) for plane in planes])
    return (decoded / np.iinfo(dtype).max * span + minimum).astype(np.float32)


def is_8_bit(image: np.ndarray) -> bool:
    """Return whether every value is a multiple of 1/255 in [0, 1]."""
    return bool(np.abs(image * 255 - np.rint(image * 255).clip(0, 255)).max() < 1e-3)
