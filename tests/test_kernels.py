import re
import shutil
import subprocess

import pytest

from kit.models.backends.fused.kernels import options as fused_options
from kit.system import kernels

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")


def nvcc(folder, package, architecture, options):
    """What the assembler reports of each kernel."""
    (folder / "all.cu").write_text(kernels.source(package))
    command = ["nvcc", "-cubin", f"-arch={architecture}", "-Werror=all-warnings", "-res-usage"]
    done = subprocess.run(
        [*command, *options, "all.cu"], cwd=folder, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("package", "kernel"),
    [
        ("kit.decode", "row_bits"),
        ("kit.decode.backends.jpeg2000", "decode_blocks"),
        ("kit.decode.backends.lossless", "route_pieces"),
        ("kit.preprocess", "jpeg_round_trip"),
    ],
)
def test_the_kernels_compile_for_a_t4(tmp_path, package, kernel):
    report = nvcc(tmp_path, package, "sm_75", kernels.OPTIONS)
    assert kernel in report
    assert 4 * max(map(int, re.findall(r"(\d+) bytes smem", report)), default=0) <= 64 * 1024


def test_two_blocks_of_any_fused_kernel_fit_a_t4(tmp_path):
    report = nvcc(tmp_path, "kit.models.backends.fused", "sm_75", fused_options(turing=True))
    assert 2 * max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 64 * 1024


def test_the_fused_kernels_compile_for_later_cards(tmp_path):
    report = nvcc(tmp_path, "kit.models.backends.fused", "sm_80", fused_options(turing=False))
    assert "depthwise_7x7" in report
