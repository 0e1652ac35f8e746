"""From the tarball, the .deb and a clone, the main job runs outside the checkout."""

import os
import re
import shutil
import subprocess

import pytest
from support import BUILD, CLI, DEMO, MIB, ROOT, TESTS, Machine

SYSROOT = ROOT / ".deps/sysroot/x86_64-conda-linux-gnu/sysroot"
JOB = {"gpu_memory_limit_mb": 512, "trace_file": "job.%p.jsonl", "trace_stacks": "native"}

needs_packages = pytest.mark.xdist_group("packages")  # so that one worker builds them for all


def shell(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_client(prefix, output, *options):
    found = shell(
        "pkg-config",
        "--cflags",
        "--libs",
        "growpool",
        env=os.environ | {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
    )
    driver = [f"-I{ROOT}/.deps/cuda12/include", f"-L{prefix}/lib/growpool/simgpu", "-lcuda"]
    shell(
        "cc",
        *options,
        "-o",
        output,
        TESTS / "programs/client.c",
        *found.split(),
        f"-Wl,-rpath,{prefix}/lib",
        *driver,
    )
    return output


def try_out(prefix, folder):
    """With nothing of the build's but a program that knows nothing of growpool."""
    machine, growpool = Machine(folder, simulated=False), prefix / "bin/growpool"
    simgpu = {"LD_LIBRARY_PATH": prefix / "lib/growpool/simgpu"}
    demo = shutil.copy(DEMO, folder)

    assert (
        "out of memory"
        in machine.run([demo], JOB, simgpu | {"LD_PRELOAD": prefix / "lib/libgrowpool.so"}).stdout
    )
    assert machine.run([growpool, "run", "--simulate", "--", demo], JOB, shim=False).stderr == ""
    traces = list(folder.glob("job.*.jsonl"))
    assert machine.run([growpool, "check", *traces], shim=False).stdout.count("every recorded address") == 2
    machine.run([growpool, "replay", *traces, "--set", "auto_growth_chunk_size_in_mb=64"], shim=False)
    assert "demo.c:" in machine.run([growpool, "report", *traces], shim=False).stdout
    assert (
        machine.run([build_client(prefix, folder / "client")], JOB, simgpu, shim=False).stdout == f"{MIB} 2\n"
    )
    assert list(prefix.glob("share/man/man1/growpool.1*")) and list(
        prefix.glob("share/bash-completion/*/growpool*")
    )


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if not SYSROOT.exists():
        pytest.skip("glibc 2.28 comes from conda-forge, which needs micromamba")
    tarball, deb = sorted(
        shell(ROOT / "scripts/package", tmp_path_factory.mktemp("dist")).split(),
        key=lambda name: name.endswith("deb"),
    )
    return tarball, deb


@pytest.fixture
def unpacked(packages, tmp_path):
    shell("tar", "-xf", packages[0], "-C", tmp_path)
    (prefix,) = tmp_path.iterdir()
    return prefix.rename(tmp_path / "moved")


@needs_packages
@pytest.mark.extra
def test_the_tarball(unpacked, tmp_path):
    try_out(unpacked, tmp_path)


@needs_packages
@pytest.mark.extra
def test_the_deb(packages, tmp_path):
    assert "Inst growpool" in shell("apt-get", "install", "--simulate", "--reinstall", packages[1])
    shell("dpkg-deb", "--extract", packages[1], tmp_path)
    try_out(tmp_path / "usr", tmp_path)


@needs_packages
@pytest.mark.extra
def test_the_tarball_runs_on_glibc_2_28_and_nothing_else(unpacked, tmp_path):
    old = [
        f"--sysroot={SYSROOT}",
        f"-B{SYSROOT}/usr/lib64",
        f"-L{SYSROOT}/usr/lib64",
        f"-Wl,-rpath-link,{SYSROOT}/lib64",
    ]
    client, machine = build_client(unpacked, tmp_path / "client", *old), Machine(tmp_path, simulated=False)
    loader = [
        SYSROOT / "lib64/ld-2.28.so",
        "--inhibit-cache",
        "--library-path",
        f"{SYSROOT}/lib64:{unpacked}/lib/growpool/simgpu",
    ]
    preload = {
        "LD_PRELOAD": unpacked / "lib/libgrowpool.so",
        "FLAGS_JSON": '{"FLAGS_gpu_memory_limit_mb": 64}',
    }

    assert machine.run([*loader, client], {"trace_file": "t"}, preload).stdout == f"{MIB} 2\n"
    machine.run([*loader, unpacked / "bin/growpool", "check", "t"], shim=False)
    loaded = re.findall(r"=> (\S+)", shell(*loader, "--list", unpacked / "bin/growpool"))
    assert len(loaded) > 5 and all(path.startswith((str(SYSROOT), str(unpacked))) for path in loaded)


@pytest.mark.extra
@pytest.mark.parametrize("toolkit", ["cuda12", "cuda13"])
def test_a_clone_builds_against_these_headers(tmp_path, toolkit):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    shell("git", "clone", "--quiet", ROOT.as_uri(), clone)
    shell(
        "scripts/build",
        "build",
        f"-Dprefix={prefix}",
        "-Dwerror=true",
        "-Doptimization=0",  # the packages' tests install an optimised build
        "-Db_lto=false",
        cwd=clone,
        env=os.environ | {"CUDA_HOME": ROOT / ".deps" / toolkit},
    )
    assert f".deps/{toolkit}/include" in (clone / "build/compile_commands.json").read_text()
    shell("meson", "install", "-C", "build", cwd=clone)
    shutil.rmtree(clone)
    try_out(prefix, tmp_path)


@pytest.mark.extra
def test_the_man_page_has_every_verb_option_and_flag(sim):
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", BUILD / "tools/growpool/growpool.1"],
        text=True,
        capture_output=True,
    )
    assert page.returncode == 0 and page.stderr == ""
    assert all(f" {flag} (default: " in page.stdout for flag in sim.cli_json("flags")["flags"])
    for verb in re.findall(r"^  (\w+)  ", sim.cli("--help").stdout, re.MULTILINE):
        section = page.stdout.split(f"\n   growpool {verb} [OPTION]")[1].split("\n   growpool ")[0]
        assert all(
            option in section
            for option in re.findall(r"^  (--\S+)", sim.cli(verb, "--help").stdout, re.MULTILINE)
        )


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("re", ["report", "replay"]),
        ("help ex", ["explain", "export"]),
        ("run --sim", ["--simulate", "--sim-devices", "--sim-memory"]),
        ("check --l", ["--leaks"]),
        ("export --format ", ["chrome", "folded", "rmm", "json"]),
        ("replay --set trace_m", ["trace_max_mb="]),
        ("run -- compop", ["compopt"]),
        ("run -- python --l", []),
        ("report ", []),
    ],
)
def test_bash_completes(sim, line, offers):
    script = 'eval "$1"; COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)); _growpool; echo "${COMPREPLY[@]}"'
    completion = sim.run([CLI, "help", "--bash"], shim=False).stdout
    assert shell("bash", "-c", script, "bash", completion, "growpool", *line.split(" ")).split() == offers
