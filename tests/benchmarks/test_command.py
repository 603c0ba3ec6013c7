import json
import zlib

import pytest
from benchmarks.__main__ import BENCHMARKS, main
from benchmarks.results import create_speedup_row
from benchmarks.scenes import LAYOUTS, SENTINEL2_SAMPLE, write_scene
from click.testing import CliRunner

from satzoo.rasters import open_raster


def test_results_are_saved_when_benchmark_fails(tmp_path, monkeypatch):
    def run_failing_benchmark(_):
        yield create_speedup_row("second", 2, 3, "peer", 2, "s")
        raise ValueError("no model")

    monkeypatch.setitem(BENCHMARKS, "steps", lambda _: [create_speedup_row("first", 1, 3, "peer", 2, "s")])
    monkeypatch.setitem(BENCHMARKS, "scene", run_failing_benchmark)
    assert CliRunner().invoke(main, ["steps", f"--out={tmp_path}"]).exit_code == 0
    assert CliRunner().invoke(main, ["scene", f"--out={tmp_path}"]).exit_code == 1
    saved = json.loads((tmp_path / "results.json").read_text())
    assert [row["met"] for row in saved["steps"] + saved["scene"]] == [True, False, None]
    table = (tmp_path / "results.md").read_text()
    assert "| first | 1 s | peer: 3 s | 3.00x as fast | at least 2x | yes |" in table
    assert "no model" in table


@pytest.mark.parametrize("layout", LAYOUTS)
def test_synthetic_scene_compresses_like_real_imagery(layout, tmp_path):
    def compute_compression_ratio(path):
        with open_raster(path) as scene:
            numbers = scene.read_digital_numbers()
        return len(zlib.compress(numbers.tobytes(), 1)) / numbers.nbytes

    write_scene(tmp_path / "scene.tif", 700, layout)
    assert compute_compression_ratio(tmp_path / "scene.tif") == pytest.approx(
        compute_compression_ratio(SENTINEL2_SAMPLE), rel=0.1
    )
