"""Users' own networks, target bands and subclasses. Steps run eagerly, which is faster than tracing once."""

import keras
import numpy as np
import pytest
from keras import layers

import satzoo
from model_cases import make_images
from satzoo.bands import parse_bands
from satzoo.models import CycleGAN, Pix2Pix, Pix2PixHD
from satzoo.models.networks.custom import CustomGenerator
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError

IMAGES = make_images(1, 24, 3)
SMALL = {"width": 2, "discriminator_filters": (2, 2)}


@keras.saving.register_keras_serializable("tests")
class SubclassedNetwork(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.down, self.up = layers.Conv2D(2, 4, 4, "same"), layers.Conv2DTranspose(3, 4, 4, "same")

    def call(self, images):
        return images + self.up(self.down(images))


class UnregisteredLayer(layers.Identity):
    pass


@keras.saving.register_keras_serializable("tests")
class NarrowPix2Pix(Pix2Pix):
    def __init__(self, bands=3, channel_count=2, **kwargs):
        super().__init__(bands, width=channel_count, domains=("dry", "wet"), **kwargs)


def build_sequential(*network_layers, channel_count=3):
    return keras.Sequential([keras.Input((16, 16, channel_count)), *network_layers])


def build_unet(output_count=3):
    """Build a network in the style of tutorials: a fixed size, nested blocks and a final tanh."""
    images = keras.Input((16, 16, 3))
    down = build_sequential(
        layers.Conv2D(4, 3, 2, "same", kernel_regularizer="l2"), layers.BatchNormalization()
    )
    features = layers.Concatenate()([images, layers.Conv2DTranspose(2, 4, 2, "same")(down(images))])
    return keras.Model(images, layers.Conv2D(output_count, 1, activation="tanh")(features))


def build_two_input_discriminator():
    inputs = [keras.Input((16, 16, count)) for count in (3, 1)]
    hidden = layers.Conv2D(2, 2, 2)(layers.Concatenate()(inputs))
    return keras.Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(hidden))


@pytest.mark.parametrize("model_class", [Pix2PixHD, CycleGAN])
def test_own_networks_train_in_place_and_survive_saving(tmp_path, model_class):
    if model_class is CycleGAN:
        generator, discriminator, target = (
            SubclassedNetwork(),
            keras.Sequential([layers.Conv2D(1, 3)]),
            IMAGES,
        )
        arguments = {"halo": 3, "architecture": "compact", "texture_weight": 0, "structure_weight": 0}
    else:
        generator, discriminator, target = (
            build_unet(1),
            build_two_input_discriminator(),
            IMAGES[..., :1] * 4000,
        )
        arguments = {"target_bands": ["height:m"]}
    model = model_class(3, generator=generator, discriminator=discriminator, **arguments)
    initial_kernels = [network.get_weights()[0] for network in (generator, discriminator)]
    model.compile(run_eagerly=True)
    losses = model.train_on_batch(IMAGES, target, return_dict=True)
    assert losses.get("matching", 1) > 0
    for network, initial_kernel in zip((generator, discriminator), initial_kernels, strict=True):
        assert np.abs(network.get_weights()[0] - initial_kernel).max() > 1e-4
    model.save(tmp_path / "model.keras")
    images = IMAGES[:, :21, :19]
    for other in (satzoo.load(tmp_path / "model.keras"), model.copy_as_float32()):
        np.testing.assert_array_equal(other(images), model(images))
        assert other.get_card_fields() == model.get_card_fields()
        assert not {*map(id, other.weights)} & {*map(id, model.weights)}
    assert np.mean(model(images)) == pytest.approx(target.mean(), rel=0.5)


@pytest.mark.parametrize(
    ("build_network", "expected_stride"),
    [
        (build_unet, 2),
        (lambda: build_sequential(layers.ZeroPadding2D(2), layers.DepthwiseConv2D(3, dilation_rate=2)), 1),
        (
            lambda: build_sequential(
                layers.MaxPooling2D(3),
                layers.SeparableConv2D(3, 3, padding="same"),
                layers.UpSampling2D(3, interpolation="bilinear"),
            ),
            3,
        ),
    ],
)
def test_derived_halo_makes_window_equal_whole_image(build_network, expected_stride):
    generator = CustomGenerator(build_network(), 3, 3)
    assert generator.stride == expected_stride
    images, halo = make_images(1, 60, 3), generator.halo
    context = images[:, 24 - halo : 30 + halo, 24 - halo : 30 + halo]
    expected = generator(images)[:, 24:30, 24:30]
    np.testing.assert_allclose(generator(context)[:, halo:-halo, halo:-halo], expected, atol=1e-6)


def test_subclassed_generator_gets_stride_from_shapes():
    generator = CustomGenerator(SubclassedNetwork(), 3, 3, halo=5)
    assert (generator.halo, generator.stride) == (8, 4)


def test_bounded_activation_covers_four_standard_deviations():
    generator = CustomGenerator(build_sequential(layers.Activation("sigmoid")), 3, 3)
    np.testing.assert_allclose(generator(np.float32([[[[-99, 0, 99]]]]))[0, 0, 0], [-4, 0, 4])


def test_weight_regularizer_is_added_to_loss():
    generator = build_unet()
    losses = Pix2Pix(3, generator=generator, **SMALL).add_regularization_losses(
        {"loss": 1.0, "discriminator": 1.0}
    )
    penalty = 0.01 * np.sum(generator.get_weights()[0] ** 2)
    assert [*map(float, losses.values())] == pytest.approx([1 + penalty, 1])


@pytest.mark.parametrize(
    ("create_arguments", "message"),
    [
        (
            lambda: {"generator": build_sequential(layers.GroupNormalization(-1))},
            "GroupNormalization.*`halo`",
        ),
        (lambda: {"generator": build_unet(2)}, r"to \[batch, height, width, 3\].*256, 256, 2\]"),
        (
            lambda: {"generator": build_sequential(layers.ReLU(), channel_count=4)},
            r"must take \[batch, height, width, 3\]",
        ),
        (lambda: {"generator": build_sequential(layers.ReLU())}, "ends with relu"),
        (lambda: {"generator": build_sequential(layers.Lambda(lambda x: x))}, "Replace Lambda"),
        (lambda: {"generator": build_sequential(UnregisteredLayer())}, "register_keras_serializable"),
        (lambda: {"generator": build_unet}, "must be a keras.Model. Received: function"),
        (
            lambda: {"discriminator": build_sequential(layers.Flatten(), layers.Dense(1), channel_count=6)},
            "at any size",
        ),
        (lambda: {"halo": 8}, "requires `generator`"),
        (lambda: {"target_bands": ["cover:class"]}, "requires its classes"),
        (lambda: {"target_bands": ["nir", {"classes": [0, 1]}]}, "only target band"),
        (lambda: {"target_bands": 1, "features": "canny"}, "same reflectance bands"),
    ],
)
def test_unusable_argument_raises(create_arguments, message):
    with pytest.raises(InputError, match=message):
        Pix2PixHD(3, **SMALL, **create_arguments())


def test_model_adopts_units_and_rejects_other_bands():
    def create_spec(*target_bands):
        bands, target_bands = parse_bands(["vv:dB"], "bands"), parse_bands(target_bands, "target_bands")
        return DatasetSpec(("vv",), bands=bands, target_bands=target_bands)

    model = Pix2PixHD(1, target_bands=["height"], **SMALL)
    model.adopt_dataset_spec(create_spec({"name": "height", "unit": "m", "dtype": "int16"}))
    fields = model.copy().get_card_fields()
    assert (fields["units"], fields["band_mapping"].target[0].dtype) == ("dB to m", "int16")
    for target_bands in (["height:ft"], ["nir"], [{"classes": [0, 1]}], ["height:m", "nir"]):
        with pytest.raises(InputError, match=r"target_bands=dataset\.spec\.target_bands"):
            model.adopt_dataset_spec(create_spec(*target_bands))


def test_class_source_is_one_hot_and_only_reflectance_is_jittered():
    model = Pix2Pix(["red", {"classes": [3, 9]}, "vv:dB"], target_bands=1, jitter=0.5, **SMALL)
    model.compile()
    source = np.float32([[[[0.05, 9, -12]]]])
    np.testing.assert_allclose(model.encode_source(source)[0, 0, 0], [np.arcsinh(1), 0, 1, -12], rtol=1e-6)
    assert (model.jitter_source(source) != source).numpy().ravel().tolist() == [True, False, False]


def test_subclass_without_features_records_forwarded_keywords():
    model = NarrowPix2Pix(channel_count=3, levels=1, l1_weight=7.0, discriminator_filters=(2, 2))
    copy = model.copy_as_float32()
    assert (copy.features, copy.l1_weight, copy.count_params()) == (None, 7.0, model.count_params())
    assert copy.get_config()["precision"] == "float32"
    assert copy.get_config().keys() & {"width", "domains", "channel_count"} == {"channel_count"}
