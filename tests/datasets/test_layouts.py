import pytest

from imagery import ORIGIN, make_reflectance, write_scene
from satzoo.datasets.layouts import open_paired_dataset, resolve_data_directories
from satzoo.utils.errors import InputError

DOMAINS = ("summer", "winter")


@pytest.mark.parametrize(
    "layout",
    [
        "summer winter",
        "Summer Winter",
        "trainA trainB",
        "train/summer train/winter",
        "summer/train winter/train",
        "A B",
    ],
)
def test_resolve_data_directories_finds_each_layout(tmp_path, layout):
    for name in [*layout.split(), "testA", "testB"]:
        (tmp_path / name).mkdir(parents=True)
    assert resolve_data_directories(tmp_path, DOMAINS, "train") == [
        tmp_path / name for name in layout.split()
    ]


@pytest.mark.parametrize("name", ["validation", "val", "valid"])
def test_resolve_data_directories_accepts_validation_aliases(tmp_path, name):
    (tmp_path / name).mkdir()
    assert resolve_data_directories(tmp_path, (), "validation") == [tmp_path / name]


def test_resolve_data_directories_without_domains_names_expected_layouts(tmp_path):
    with pytest.raises(InputError, match="expected summer/ and winter/"):
        resolve_data_directories(tmp_path, DOMAINS, "train")


def test_resolve_data_directories_with_only_other_splits_raises(tmp_path):
    (tmp_path / "train").mkdir()
    assert resolve_data_directories(tmp_path, (), "train") == [tmp_path / "train"]
    with pytest.raises(InputError, match="has train/ but no test split"):
        resolve_data_directories(tmp_path, (), "test", "validation")
    (tmp_path / "train").rename(tmp_path / "testA")
    with pytest.raises(InputError, match="has testA/ but no train split"):
        resolve_data_directories(tmp_path, (), "train")


def test_open_paired_dataset_without_common_name_raises(tmp_path):
    write_scene(tmp_path / "a/x.tif", make_reflectance(8, 8))
    write_scene(tmp_path / "b/y.tif", make_reflectance(8, 8))
    with pytest.raises(InputError, match="same name"):
        open_paired_dataset(tmp_path / "a", tmp_path / "b")


def test_paired_dataset_with_subpixel_offset_raises_on_read(tmp_path):
    write_scene(tmp_path / "a/x.tif", make_reflectance(8, 8))
    write_scene(tmp_path / "b/x.tif", make_reflectance(8, 8), origin=(ORIGIN[0] + 5, ORIGIN[1]))
    with pytest.raises(InputError, match=r"Cannot pair .*x\.tif.* pixel"):
        next(open_paired_dataset(tmp_path / "a", tmp_path / "b").iterate_tiles(8))
