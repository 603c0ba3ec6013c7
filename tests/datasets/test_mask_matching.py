import numpy as np
import pytest
from PIL import Image

from imagery import make_reflectance, write_scene
from satzoo.datasets.forged import open_forged
from satzoo.utils.errors import InputError

MASK = np.hypot(*np.ogrid[-14:18, -18:14]) < 8


def write_files(root, image_names, mask_names=(), mask_values=255 * MASK):
    for name in image_names:
        write_scene(root / name, make_reflectance(32, 32))
    for name in mask_names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask_values.astype(np.uint8)).save(root / name)


def get_mask_paths(root):
    return {sample.path: sample.mask for sample in open_forged(root).samples}


@pytest.mark.parametrize(
    "mask_name",
    [
        "masks/a.png",
        "masks/A_GT.PNG",
        "masks/a_mask.tif",
        "masks/a-gt.png",
        "masks/a.mask.png",
        "masks/a_gt_mask.png",
        "masks/a_groundtruth.png",
        "masks/a_label.png",
        "masks/mask_a.png",
        "masks/a.tif.png",
        "masks/fake/a.png",
        "mask/a.png",
        "GT/a.png",
        "labels/a.png",
        "truth/a.png",
        "masks_fake/a.png",
        "fake/a_masks.png",
        "fake/edgemask/a_edgemask.png",
        "ground_truth/a_gt.png",
        "fake/a_gt.png",
        "fake/masks/a.png",
    ],
)
def test_open_forged_matches_mask_naming_conventions(tmp_path, mask_name):
    write_files(tmp_path, ["real/a.tif", "fake/a.tif", "fake/b.tif"], [mask_name])
    assert get_mask_paths(tmp_path) == {"real/a.tif": None, "fake/a.tif": mask_name, "fake/b.tif": None}


def test_open_forged_prefers_generator_mask_over_common_mask(tmp_path):
    image_names = ["real/r.tif", "fake/vit/a.tif", "fake/igpt/a.tif", "fake/paste/a.tif"]
    write_files(tmp_path, image_names, ["masks/a.png", "masks/vit/a_gt.png"])
    expected = [None, "masks/vit/a_gt.png", "masks/a.png", "masks/a.png"]
    assert get_mask_paths(tmp_path) == dict(zip(image_names, expected, strict=True))


def test_open_forged_matches_masks_within_their_split(tmp_path):
    image_names = [f"{split}/{role}/a.tif" for split in ("train", "test") for role in ("real", "fake")]
    write_files(tmp_path, image_names, ["train/masks/a.png", "masks/test/a.png"])
    expected = [None, "train/masks/a.png", None, "masks/test/a.png"]
    assert get_mask_paths(tmp_path) == dict(zip(image_names, expected, strict=True))


def test_open_forged_keeps_image_whose_name_has_mask_affix(tmp_path):
    write_files(tmp_path, ["real/a_gt.tif", "fake/a_mask.tif"], ["masks/a_mask.png"])
    assert get_mask_paths(tmp_path) == {"real/a_gt.tif": None, "fake/a_mask.tif": "masks/a_mask.png"}


def test_open_forged_ignores_masks_of_absent_images_if_all_forgeries_have_one(tmp_path):
    write_files(tmp_path, ["real/r.tif", "fake/1.tif"], ["masks/1.png", "masks/10.png", "masks/2_gt.png"])
    assert get_mask_paths(tmp_path) == {"real/r.tif": None, "fake/1.tif": "masks/1.png"}


def test_open_forged_accepts_empty_mask_of_pristine_image(tmp_path):
    write_files(tmp_path, ["real/r.tif", "fake/a.tif"], ["masks/r_gt.png"], np.zeros((32, 32)))
    assert get_mask_paths(tmp_path) == {"real/r.tif": None, "fake/a.tif": None}


@pytest.mark.parametrize(
    ("mask_names", "message"),
    [
        (["masks/a_edited.png"], r"a_edited\.png matches no image"),
        (["masks/b.png"], r"b\.png matches no image"),
        (["masks/a.png", "masks/a_2.png"], r"a_2\.png matches no image"),
        (["masks/vit/a.png"], r"vit.a\.png matches no image"),
        (["fake/a_gt.png", "fake/b_gt.png"], r"b_gt\.png matches no image"),
        (["masks/a.png", "masks/a_gt.png"], "two candidate masks"),
        (["masks/a.png", "masks/a.tif"], "two candidate masks"),
        (["masks/a.png", "fake/a_mask.png"], "two candidate masks"),
        (["masks/r.png"], r"pristine image .*r\.tif"),
    ],
)
def test_open_forged_with_unmatched_or_ambiguous_mask_raises(tmp_path, mask_names, message):
    write_files(tmp_path, ["real/r.tif", "fake/a.tif"], mask_names)
    with pytest.raises(InputError, match=message):
        open_forged(tmp_path)


def test_open_forged_with_mask_matching_two_splits_raises(tmp_path):
    image_names = [f"{split}/{role}/a.tif" for split in ("train", "test") for role in ("real", "fake")]
    write_files(tmp_path, image_names, ["masks/a.png"])
    with pytest.raises(InputError, match="test and train splits"):
        open_forged(tmp_path)


def test_open_forged_with_numpy_mask_raises(tmp_path):
    write_files(tmp_path, ["real/r.tif", "fake/a.tif"])
    (tmp_path / "masks").mkdir()
    np.save(tmp_path / "masks/a.npy", MASK)
    with pytest.raises(InputError, match=r"a\.npy is a NumPy file"):
        open_forged(tmp_path)


@pytest.mark.parametrize(
    ("mask_name", "mask_values"),
    [
        ("a.png", MASK),
        ("a.png", np.where(MASK, 255, 1)),
        ("a.png", np.dstack([255 * MASK] * 3)),
        ("a.jpg", 255 * MASK),
    ],
    ids=["zero_one", "background_one", "rgb", "jpeg"],
)
def test_read_mask_decodes_common_encodings(tmp_path, mask_name, mask_values):
    write_files(tmp_path, ["real/r.tif", "fake/a.tif"], [f"masks/{mask_name}"], mask_values)
    dataset = open_forged(tmp_path)
    np.testing.assert_array_equal(dataset.read_mask(*dataset.select("all", ["fake"])), MASK)
