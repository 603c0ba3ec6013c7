"""Each CPU fast path gives the outputs and gradients of the standard implementation."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from satzoo.backend.precision import resolve_precision
from satzoo.backend.tensorflow import conv_kernels, devices, grappler, layers, winograd
from satzoo.ops.image import MAX_MATMUL_POOLING_SIZE, apply_box_filter, crop_at
from satzoo.utils import cpu

CONV_PARAMETERS = ("module", "function_name", "shape", "filter_count", "kernel_size", "stride")
WIDE_CONV_CASES = [
    (winograd, "convolve", (1, 32, 32, 128), 128, 3, 1),
    (winograd, "convolve", (2, 17, 27, 128), 130, 3, 1),
    (winograd, "convolve", (2, 19, 26, 130), 128, 4, 1),
    (winograd, "convolve_strided", (2, 86, 96, 64), 130, 4, 2),
    (winograd, "convolve_transposed", (2, 43, 48, 130), 64, 4, 2),
    (conv_kernels, "convolve_im2col", (2, 3, 4, 128), 130, 3, 1),
    (conv_kernels, "convolve_im2col", (2, 2, 2, 128), 128, 4, 2),
    (conv_kernels, "convolve_im2col", (2, 5, 6, 128), 128, 4, 2),
    (conv_kernels, "convolve_im2col", (2, 5, 6, 128), 128, 3, 2),
    (conv_kernels, "convolve_im2col", (2, 15, 18, 64), 128, 3, 2),
    (conv_kernels, "convolve_transposed_im2col", (2, 1, 1, 128), 130, 4, 2),
    (conv_kernels, "convolve_transposed_im2col", (2, 3, 4, 128), 128, 3, 2),
    (conv_kernels, "convolve_transposed_im2col", (2, 7, 9, 128), 64, 3, 2),
]
NARROW_CONV_CASES = [
    *(
        (conv_kernels, function_name, *sizes, 1)
        for function_name in ("convolve_as_transposed", "convolve_with_column_filters")
        for sizes in [((2, 9, 12, 16), 4, 3), ((2, 3, 10, 16), 1, 4), ((1, 5, 11, 16), 3, 7)]
    ),
    (conv_kernels, "convolve_with_column_channels", (2, 9, 5, 3), 16, 7, 1),
]


@pytest.fixture(autouse=True)
def force_cpu_paths(monkeypatch):
    monkeypatch.setattr(devices, "trains_on_cpu", lambda: True)


def make_noise(*shape):
    return tf.constant(np.random.default_rng(shape).standard_normal(shape, np.float32))


def compute_output_and_gradients(function, images):
    """`function` may be a `partial` of a layer, whose weight gradients are then included."""
    with tf.GradientTape() as tape:
        tape.watch(images)
        output = function(images)
    weights = getattr(getattr(function, "func", None), "trainable_weights", [])
    upstream = tf.cast(tf.sin(9 * make_noise(*output.shape)), output.dtype)
    return [
        np.asarray(tensor, np.float32)
        for tensor in (output, *tape.gradient(output, [images, *weights], upstream))
    ]


def assert_equivalent(function, reference, images, tolerance=2e-5):
    results = (
        compute_output_and_gradients(implementation, images) for implementation in (function, reference)
    )
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def create_layer_pair(class_name, shape, *args, **kwargs):
    """Return satzoo's layer and Keras's, with the same random weights."""
    pair = [getattr(module, class_name)(*args, **kwargs) for module in (layers, keras.layers)]
    for layer in pair:
        layer.build(shape)
        layer.set_weights([make_noise(*weight.shape) for weight in layer.weights])
    return pair


def get_class_name(function_name):
    return "Conv2DTranspose" if function_name.startswith("convolve_transposed") else "Conv2D"


@pytest.mark.parametrize(CONV_PARAMETERS, WIDE_CONV_CASES + NARROW_CONV_CASES)
def test_convolution_in_training_matches_keras(
    module, function_name, shape, filter_count, kernel_size, stride, monkeypatch
):
    calls, convolve = [], getattr(module, function_name)
    monkeypatch.setattr(
        module, function_name, lambda *args, **kwargs: calls.append(1) or convolve(*args, **kwargs)
    )
    monkeypatch.setattr(devices, "is_onednn_enabled", lambda: function_name != "convolve_as_transposed")
    layer, reference = create_layer_pair(
        get_class_name(function_name), shape, filter_count, kernel_size, stride, "same"
    )
    np.testing.assert_array_equal(layer(make_noise(*shape)), reference(make_noise(*shape)))
    assert not calls
    assert_equivalent(partial(layer, training=True), partial(reference, training=True), make_noise(*shape))
    assert calls


@pytest.mark.skipif(not devices.supports_bfloat16(), reason="Emulated bfloat16 is slow, and rounds its sums.")
@pytest.mark.parametrize(CONV_PARAMETERS, WIDE_CONV_CASES)
def test_convolution_in_bfloat16_is_close_to_float32(
    module, function_name, shape, filter_count, kernel_size, stride
):
    create_pair = partial(
        create_layer_pair,
        get_class_name(function_name),
        shape,
        filter_count,
        kernel_size,
        stride,
        "same",
        use_bias=False,
    )
    results = (
        compute_output_and_gradients(partial(layer, training=True), make_noise(*shape))
        for layer in (create_pair(dtype="mixed_bfloat16")[0], create_pair()[1])
    )
    for actual, expected in zip(*results, strict=True):
        relative_error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        assert 1e-4 < relative_error < (0.02 if module is winograd else 0.005)


@pytest.mark.parametrize(
    ("max_isa", "width", "expected"),
    [("ALL", 64, "mixed_bfloat16"), ("ALL", 16, "float32"), ("avx2", 64, "float32")],
)
def test_auto_precision_on_cpu_depends_on_width_and_isa(max_isa, width, expected, monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("flags : avx512_bf16")
    monkeypatch.setattr(cpu, "CPU_INFO_PATH", tmp_path / "cpuinfo")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", max_isa)
    monkeypatch.setattr(devices, "is_onednn_enabled", lambda: True)
    monkeypatch.setattr(devices, "supports_bfloat16", devices.supports_bfloat16.__wrapped__)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    assert resolve_precision("auto", width) == expected


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("mixed_bfloat16", 2e-2)])
def test_batch_norm_in_training_matches_keras(dtype, tolerance):
    images = 2 * make_noise(2, 3, 5, 6) + 1
    layer, reference = create_layer_pair(
        "BatchNormalization", images.shape, momentum=0.9, epsilon=1e-5, dtype=dtype
    )
    assert_equivalent(partial(layer, training=True), partial(reference, training=True), images, tolerance)
    np.testing.assert_allclose(layer.get_weights(), reference.get_weights(), atol=1e-5)


def test_leaky_relu_in_training_matches_keras():
    layer, reference = create_layer_pair("LeakyReLU", (2, 3, 5, 6), 0.3)
    assert_equivalent(partial(layer, training=True), reference, make_noise(2, 3, 5, 6), 0)


@pytest.mark.parametrize("size", [3, 5, 11])
@pytest.mark.parametrize("shape", [(2, 13, 11, 3), (1, 1, 2, 1), (1, MAX_MATMUL_POOLING_SIZE + 1, 12, 2)])
def test_traced_box_filter_matches_average_pooling(shape, size):
    traced = tf.function(partial(apply_box_filter, size=size), autograph=False)
    assert_equivalent(
        traced, partial(tf.nn.avg_pool2d, ksize=size, strides=1, padding="SAME"), make_noise(*shape)
    )


def test_crop_with_static_or_dynamic_shape_matches_indexing():
    crop = partial(crop_at, top=1, left=4, reduction=4)
    dynamic_crop = tf.function(crop, autograph=False).get_concrete_function(tf.TensorSpec([None] * 4))
    for function in (crop, dynamic_crop):
        assert_equivalent(function, lambda images: images[:, 1:-3, 4:], make_noise(2, 7, 9, 3), 0)


@pytest.mark.parametrize(("user_setting", "expected"), [(None, False), (True, True)])
def test_disable_remapping_respects_and_restores_user_setting(user_setting, expected):
    options = tf.config.optimizer
    options.set_experimental_options({"remapping": user_setting})
    with grappler.disable_remapping():
        inside = options.get_experimental_options().get("remapping")
    after = options.get_experimental_options().get("remapping")
    options.set_experimental_options({"remapping": None})
    assert (inside, after) == (expected, user_setting)
