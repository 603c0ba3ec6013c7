import pytest

from satzoo.datasets.sen12ms import is_sen12ms, list_sen12ms
from satzoo.utils.errors import InputError


def create_patch_file(root, season, sensor, scene_number, patch_number):
    """Create an empty patch, with a GDAL sidecar and a macOS resource fork that must be ignored."""
    path = (
        root / season / f"{sensor}_{scene_number}" / f"{season}_{sensor}_{scene_number}_p{patch_number}.tif"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    path.with_suffix(".tif.aux.xml").touch()
    path.with_name(f"._{path.name}").touch()
    return path


def test_list_sen12ms_returns_sorted_sentinel2_patches(tmp_path):
    for sensor in ("s1", "s2", "lc"):
        for scene_number, patch_number in [(10, 30), (9, 100), (9, 31)]:
            create_patch_file(tmp_path, "ROIs1158_spring", sensor, scene_number, patch_number)
    nested_path = create_patch_file(tmp_path / "ROIs2017_winter_s2", "ROIs2017_winter", "s2", 9, 1)

    patches = list_sen12ms(tmp_path)

    keys = [(patch.season, patch.scene, patch.number) for patch in patches]
    assert keys == [("spring", 9, 31), ("spring", 9, 100), ("spring", 10, 30), ("winter", 9, 1)]
    assert patches[-1].path == nested_path
    assert list_sen12ms(tmp_path / "ROIs1158_spring") == patches[:3]
    assert list_sen12ms(tmp_path / "ROIs1158_spring/s2_9") == patches[:2]
    assert is_sen12ms(tmp_path)


def test_directory_without_sentinel2_patch_is_not_sen12ms(tmp_path):
    radar_path = create_patch_file(tmp_path, "ROIs1868_summer", "s1", 1, 1)
    assert not any(map(is_sen12ms, [tmp_path, radar_path, tmp_path / "missing"]))
    with pytest.raises(InputError, match="no SEN12MS patch"):
        list_sen12ms(tmp_path)
