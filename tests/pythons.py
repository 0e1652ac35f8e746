"""The Pythons whose frames the shim knows: the one that runs the tests, and those of scripts/setup."""

import shutil
import sys

import pytest
from support import ROOT

KNOWN = ["3.10", "3.11", "3.12", "3.13", "3.14"]
VERSIONS = ["this", *(pytest.param(each, marks=pytest.mark.extra) for each in KNOWN)]


def find_python(version):
    if version == "this" and "{}.{}".format(*sys.version_info) not in KNOWN:
        pytest.skip("this Python's frames are not known")
    interpreter = sys.executable if version == "this" else ROOT / f".deps/python{version}/bin/python"
    if not shutil.which(interpreter):
        pytest.skip(f"Python {version} comes from conda-forge, which needs micromamba")
    return interpreter
