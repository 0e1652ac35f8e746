"""The conformance test, linked with other CUDA runtimes: the toolkit's static one, and any that
TEST_RUNTIMES lists (paths of libcudart.so.N or libcudart_static.a, separated by colons)."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import SIMGPU, STRATEGIES, TESTS

pytestmark = pytest.mark.gpu

TOOLKIT = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
RUNTIMES = [TOOLKIT / "lib64/libcudart_static.a"]
RUNTIMES += [Path(path).resolve() for path in os.environ.get("TEST_RUNTIMES", "").split(":") if path]


@pytest.mark.parametrize("runtime", RUNTIMES, ids=str)
def test_the_shim_conforms(gpu, runtime):
    folder, program = TESTS / "programs", gpu.folder / "conformance"
    sources = [folder / "harness.c", *folder.glob("conformance/*.c")]
    options = ["-D_GNU_SOURCE", "-DCUDA_ENABLE_DEPRECATED", f"-I{folder}", f"-I{TOOLKIT}/include"]
    libraries = [runtime, f"-Wl,-rpath,{runtime.parent}", SIMGPU / "libcuda.so.1", "-lstdc++", "-pthread"]
    subprocess.run(["cc", *options, "-o", program, *sources, *libraries, "-ldl", "-lrt"], check=True)

    gpu.run_checked([program, "-alone"], STRATEGIES["shared_chunks"] | {"serve_stream_ordered": 1})
    assert len(gpu.traces()) == 3, "the program, and its two roles that allocate"
