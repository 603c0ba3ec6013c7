import os

import pytest

from satzoo.utils import cpu

AVX2_FLAGS = "flags : sse2 avx2 avx_vnni"
AVX512_FLAGS = "flags : sse2 avx2 avx512bw"
ARM_FLAGS = "Features : fp asimd"


@pytest.mark.parametrize(
    ("cpu_info", "environment", "expected"),
    [
        (AVX2_FLAGS, {}, "0"),
        (AVX2_FLAGS, {"TF_ENABLE_ONEDNN_OPTS": "1"}, "1"),
        (AVX512_FLAGS, {}, None),
        (AVX512_FLAGS, {"ONEDNN_MAX_CPU_ISA": "avx2"}, "0"),
        (ARM_FLAGS, {}, None),
    ],
)
def test_onednn_without_avx512_is_disabled_by_default(cpu_info, environment, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(cpu, "CPU_INFO_PATH", tmp_path / "cpuinfo")
    cpu.CPU_INFO_PATH.write_text(cpu_info)
    monkeypatch.setattr(os, "environ", dict(environment))
    cpu.configure_tensorflow_environment()
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected
