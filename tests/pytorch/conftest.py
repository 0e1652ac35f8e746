"""
The `torch` fixture: PyTorch's real allocator on simgpu, with none of the rest of PyTorch. A test that
takes it runs once for each release that scripts/setup has fetched.
"""

import fcntl
import functools
import platform
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import BUILD, ROOT, SIMGPU

HERE = Path(__file__).parent
DEPS = ROOT / ".deps"
# As in scripts/setup: the major version of each one's CUDA, and how it was compiled.
RELEASES = {
    "2.1.2": (12, ["-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=0"]),
    "2.16.0": (13, ["-std=c++20"]),
}


@dataclass
class Torch:
    version: tuple  # (major, minor)
    library: Path

    def job(self, source):
        """The command for a Python job, in which `torch = import_torch()` loads the allocator."""
        preamble = (
            "from cuda_calls import *\n"
            "from pytorch.allocator import Allocator, TorchError\n"
            f"import_torch = lambda *settings: Allocator({str(self.library)!r}, *settings)\n"
        )
        return [sys.executable, "-u", "-c", preamble + textwrap.dedent(source)]


@functools.cache
def build(release):
    cuda, options = RELEASES[release]
    major, minor, _ = map(int, release.split("."))
    wheel, source, library = DEPS / f"torch-{release}", HERE / "allocator.cpp", BUILD / f"torch-{release}.so"
    command = ["c++", "-shared", "-fPIC", *options, f"-DRELEASE={100 * major + minor}", source, "-o", library]
    command += ["-isystem", wheel / "include", "-isystem", DEPS / f"cuda{cuda}/include"]
    command += [f"-L{wheel}/lib", f"-Wl,-rpath,{wheel}/lib", "-lc10_cuda", "-lc10"]
    command += [SIMGPU / f"libcudart.so.{cuda}"]

    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's other workers wait for the first one's build
        if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
            subprocess.run(command, check=True)
    return Torch((major, minor), library)


@pytest.fixture(params=RELEASES)
def torch(request):
    if platform.machine() != "x86_64":
        pytest.skip("PyPI has these releases with CUDA only for x86-64")
    return build(request.param)
