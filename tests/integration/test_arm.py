"""The aarch64 packages, and the code that depends on the architecture, under qemu-user."""

import shutil
from pathlib import Path

import pytest
from installed import audited_tag, check_what_a_job_loads, pip_install, run_main_job, shell
from support import MIB, PYTHON, ROOT, TESTS, Machine, with_tensors

pytestmark = pytest.mark.arm

OLD_GLIBC = ROOT / ".deps/package-aarch64/aarch64-conda-linux-gnu/sysroot"


def run_on_glibc_2_28(prefix, folder):
    machine, growpool = Machine(folder, simulated=False), prefix / "bin/growpool"
    old = [f"--sysroot={OLD_GLIBC}", f"-B{OLD_GLIBC}/usr/lib64", f"-L{OLD_GLIBC}/usr/lib64"]
    headers = [f"-I{prefix}/include", f"-I{ROOT}/.deps/cuda13-aarch64/include"]
    libraries = [f"-L{prefix}/lib", "-lgrowpool", f"-L{prefix}/lib/growpool/simgpu", "-l:libcuda.so.1"]
    search = f"-Wl,-rpath-link,{OLD_GLIBC}/lib64"
    source = TESTS / "programs/client.c"
    shell("aarch64-linux-gnu-gcc", *old, *headers, source, *libraries, search, "-o", folder / "client")
    shutil.copy(OLD_GLIBC.parents[1] / "lib/libgcc_s.so.1", folder)  # which backtrace() loads

    def run(*command):
        env = {"QEMU_LD_PREFIX": OLD_GLIBC, "LD_LIBRARY_PATH": folder}
        return machine.run(command, env=env, shim=False).stdout

    assert run(OLD_GLIBC / "usr/bin/getconf", "GNU_LIBC_VERSION") == "glibc 2.28\n"
    options = ["--simulate", "--limit", "64MB", "--trace", "old.jsonl", "--set", "trace_stacks=native"]
    assert run(growpool, "run", *options, "--", "./client") == f"{MIB} 2\n"
    assert "every recorded address" in run(growpool, "check", "old.jsonl")
    assert "main" in run(growpool, "report", "old.jsonl")


def test_the_packages(tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("glibc 2.28 comes from conda-forge, which needs micromamba")
    names = shell(ROOT / "scripts/package", "--arm", tmp_path / "dist").splitlines()
    packages = {Path(name).suffix: name for name in names}
    assert packages[".whl"].endswith("-py3-none-manylinux_2_28_aarch64.whl")
    assert audited_tag(packages[".whl"]) == "manylinux_2_28_aarch64"

    wheel, tarball, deb = tmp_path / "my env", tmp_path / "tarball", tmp_path / "deb"
    pip_install(wheel, "--no-index", packages[".whl"], interpreter=PYTHON)
    tarball.mkdir()
    shell("tar", "-xf", packages[".gz"], "-C", tarball, "--strip-components=1")
    shell("dpkg-deb", "--extract", packages[".deb"], deb)
    for prefix in wheel, tarball, deb / "usr":
        run_main_job([prefix / "bin/growpool"], prefix)
    check_what_a_job_loads(wheel, tmp_path)
    run_on_glibc_2_28(tarball, tmp_path)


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
