"""The aarch64 packages, and the code that depends on the architecture, under qemu-user."""

from pathlib import Path

import pytest
from installed import audited_tag, check_what_a_job_loads, pip_install, run_main_job, shell
from support import PYTHON, ROOT, with_tensors

pytestmark = pytest.mark.arm


def test_the_packages(tmp_path):
    names = shell(ROOT / "scripts/package", "--arm", tmp_path / "dist").splitlines()
    packages = {Path(name).suffix: name for name in names}
    tag = audited_tag(packages[".whl"])
    assert tag.startswith("manylinux") and packages[".whl"].endswith(f"-py3-none-{tag}.whl")

    wheel, tarball, deb = tmp_path / "my env", tmp_path / "tarball", tmp_path / "deb"
    pip_install(wheel, "--no-index", packages[".whl"], interpreter=PYTHON)
    tarball.mkdir()
    shell("tar", "-xf", packages[".gz"], "-C", tarball, "--strip-components=1")
    shell("dpkg-deb", "--extract", packages[".deb"], deb)
    for prefix in wheel, tarball, deb / "usr":
        run_main_job([prefix / "bin/growpool"], prefix)
    check_what_a_job_loads(wheel, tmp_path)


def test_python_frames_and_libunwind_name_a_block(sim):
    (sim.folder / "train.py").write_text("from cuda_calls import *\nstart()\nalloc(MIB)\n")
    done = sim.run_checked([PYTHON, "train.py"], {"trace_stacks": "python"})
    (stack,) = sim.events("stack")
    assert stack["python"][-1] == [str(sim.folder / "train.py"), 3, "<module>"]
    assert len(stack["native"]) > 10
    assert "slower unwinder" not in done.stderr


def test_pytorchs_device_arrives_by_value(sim):
    job = with_tensors("start(); block = alloc(4 * MIB); tensor(block, 512); tensor(block + MIB, 1024, 0)")
    sim.run_checked(job, {"track_tensors": 1})
    assert [(event["size"], event["dev"]) for event in sim.events("tensor_alloc")] == [(512, 0)]
