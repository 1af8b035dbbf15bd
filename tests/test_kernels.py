import shutil
import subprocess

import pytest

from kit import kernels


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.parametrize(
    ("package", "kernel"), [("kit.decode", b"row_bits"), ("kit.preprocess", b"jpeg_round_trip")]
)
def test_the_kernels_compile_for_a_t4(tmp_path, package, kernel):
    (tmp_path / "all.cu").write_text(kernels.source(package))
    command = ["nvcc", "-cubin", "-arch=sm_75", "-Werror=all-warnings", *kernels.OPTIONS, "all.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert kernel in (tmp_path / "all.cubin").read_bytes()
