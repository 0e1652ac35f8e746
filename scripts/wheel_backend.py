"""Builds growpool's wheel: pip's build backend, and the last step of scripts/package.

The wheel holds no Python. It is the tree that `meson install` makes, as data files, which an
installer puts under its prefix. So the command is the program itself, and finds the shim as it
does in any other installation. meson-python would move the libraries to site-packages, whose
path depends on the Python version.

usage: wheel_backend.py TREE PLATFORM_TAG FOLDER
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import platform
import re
import shlex
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION = re.findall(r"^  version: '(.*)',$", (ROOT / "meson.build").read_text("utf-8"), re.MULTILINE)[0]
NAME = f"growpool-{VERSION}"
DIST_INFO = f"{NAME}.dist-info"
SOURCES = "README.md docs include meson.build meson_options.txt preload pyproject.toml scripts src tools"


def metadata() -> bytes:
    return (
        "Metadata-Version: 2.2\n"
        "Name: growpool\n"
        f"Version: {VERSION}\n"
        "Summary: A GPU memory pool, limit and trace for CUDA jobs\n"
        "Classifier: Environment :: GPU :: NVIDIA CUDA\n"
        "Classifier: Operating System :: POSIX :: Linux\n"
        "Description-Content-Type: text/markdown\n\n"
    ).encode() + (ROOT / "README.md").read_bytes()


def forwarding_library(target: Path) -> bytes:
    """An empty library that loads `target` from its own folder, where dlsym() then finds everything."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "forward.so")
        options = ["-shared", "-nostdlib", "-s", "-Wl,--no-as-needed,-z,noexecstack,-rpath,$ORIGIN"]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *options, str(target), "-o", str(output)], check=True)
        return output.read_bytes()


def contents(path: Path) -> bytes:
    """A wheel cannot hold links. A copy of libcuda.so.1 as libcuda.so would load as a second driver."""
    target = path.resolve()
    return forwarding_library(target) if target.name != path.name else path.read_bytes()


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def pack(tree: Path, platform_tag: str, folder: Path) -> str:
    """Returns the wheel's file name."""
    tag = f"py3-none-{platform_tag}"
    about = f"Wheel-Version: 1.0\nGenerator: growpool\nRoot-Is-Purelib: false\nTag: {tag}\n"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")

    with zipfile.ZipFile(folder / f"{NAME}-{tag}.whl", "w") as wheel:

        def add(name: str, data: bytes, mode: int = 0o644) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            rows.writerow([name, f"sha256={digest}", len(data)])

        for path in files_under(tree):
            mode = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
            add(f"{NAME}.data/data/{path.relative_to(tree)}", contents(path), mode)
        add(f"{DIST_INFO}/METADATA", metadata())
        add(f"{DIST_INFO}/WHEEL", about.encode())
        rows.writerow([f"{DIST_INFO}/RECORD", "", ""])
        add(f"{DIST_INFO}/RECORD", record.getvalue().encode())
    return f"{NAME}-{tag}.whl"


def cuda_headers() -> Path:
    """Those that pyproject.toml asks for. Without build isolation, the user's toolkit may serve."""
    toolkits = [Path(entry, "nvidia/cu13") for entry in sys.path]
    toolkits.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")))
    for toolkit in toolkits:
        if (toolkit / "include/crt/host_defines.h").exists():
            return toolkit.resolve()
    sys.exit("growpool: found no CUDA headers; set CUDA_HOME, or let pip isolate the build")


def meson(*words: str | Path) -> None:
    if subprocess.run(["meson", *map(str, words)]).returncode != 0:
        sys.exit(
            "growpool: the build failed. It needs a C compiler, pkg-config, and the headers of jansson, "
            "elfutils and zlib. On Debian or Ubuntu:\n"
            "    apt-get install gcc libc6-dev pkg-config libjansson-dev libdw-dev zlib1g-dev"
        )


# The hooks of PEP 517.


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    """For this machine alone: it uses the system's libraries. The setting `setup-args` goes to Meson."""
    options = shlex.split((config_settings or {}).get("setup-args", ""))
    with tempfile.TemporaryDirectory() as work:
        build, tree = Path(work, "build"), Path(work, "usr")
        fixed = ["--prefix=/usr", "-Dstrip=true", "-Dpkgconfig.relocatable=true"]
        meson("setup", build, ROOT, *fixed, f"-Dtoolkit={cuda_headers()}", *options)
        meson("install", "-C", build, "--destdir", work)
        return pack(tree, f"linux_{platform.machine()}", Path(wheel_directory))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    folder = Path(metadata_directory, DIST_INFO)
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_bytes(metadata())
    return DIST_INFO


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        for source in SOURCES.split():
            archive.add(
                ROOT / source, f"{NAME}/{source}", filter=lambda e: None if "__pycache__" in e.name else e
            )
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return f"{NAME}.tar.gz"


if __name__ == "__main__":
    pack(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
