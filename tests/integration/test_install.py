"""From the wheel, the tarball, the .deb and a clone, the main job runs outside the checkout."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from installed import audited_tag, check_what_a_job_loads, pip_install, run_main_job, shell
from support import BUILD, CLI, DEMO, MIB, ROOT, SHIM, TESTS, Machine

SYSROOT = ROOT / ".deps/sysroot/x86_64-conda-linux-gnu/sysroot"
JOB = {"gpu_memory_limit_mb": 512, "trace_file": "job.%p.jsonl", "trace_stacks": "native"}


def build_client(prefix, output, *options):
    found = shell(
        "pkg-config",
        "--cflags",
        "--libs",
        "growpool",
        env=os.environ | {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
    )
    driver = [f"-I{ROOT}/.deps/cuda12/include", f"-L{prefix}/lib/growpool/simgpu", "-l:libcuda.so.1"]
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
    run_folder = tmp_path_factory.getbasetemp()
    run_folder = run_folder.parent if "PYTEST_XDIST_WORKER" in os.environ else run_folder
    with (run_folder / "packages.txt").open("a+") as names:
        fcntl.flock(names, fcntl.LOCK_EX)  # pytest's other workers wait for the first one's build
        names.seek(0)
        if not names.read():
            names.write(shell(ROOT / "scripts/package", tmp_path_factory.mktemp("dist")))
        names.seek(0)
        return {Path(name).suffix: Path(name) for name in names.read().splitlines()}


@pytest.fixture
def unpacked(packages, tmp_path):
    shell("tar", "-xf", packages[".gz"], "-C", tmp_path)
    (prefix,) = tmp_path.iterdir()
    return prefix.rename(tmp_path / "moved")


@pytest.mark.extra
def test_the_tarball(unpacked, tmp_path):
    try_out(unpacked, tmp_path)


@pytest.mark.extra
def test_the_tarball_under_a_path_with_a_space(unpacked, tmp_path):
    prefix = unpacked.rename(tmp_path / "my tools")
    run_main_job([prefix / "bin/growpool"], tmp_path)
    check_what_a_job_loads(prefix, tmp_path)


@pytest.mark.extra
def test_the_wheel(packages, tmp_path):
    pip = pip_install(tmp_path / "venv", "--no-index", packages[".whl"])
    try_out(tmp_path / "venv", tmp_path)
    shell(*pip, "uninstall", "--yes", "growpool")
    assert [
        path for path in (tmp_path / "venv").rglob("*") if "growpool" in path.name and path.is_file()
    ] == []


@pytest.mark.extra
def test_the_wheel_under_a_path_with_a_space_and_another_python(packages, tmp_path):
    prefix = tmp_path / "my env"
    pip_install(prefix, "--no-index", packages[".whl"], interpreter=ROOT / ".deps/python3.14t/bin/python")
    run_main_job([prefix / "bin/growpool"], tmp_path)
    check_what_a_job_loads(prefix, tmp_path)


@pytest.mark.extra
def test_the_wheel_is_manylinux_2_28_and_every_package_has_the_commands_version(packages, sim):
    assert packages[".whl"].name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert int(re.fullmatch(r"manylinux_2_(\d+)_x86_64", audited_tag(packages[".whl"]))[1]) <= 28
    version = sim.cli("--version").stdout.split()[1]
    assert {re.split("[-_]", path.name)[1] for path in packages.values()} == {version}


@pytest.mark.routes
@pytest.mark.parametrize("home", ["home", "my home"])
@pytest.mark.parametrize("runner", [["pipx", "run", "--spec"], ["uvx", "--from"]], ids=["pipx", "uvx"])
def test_a_runner_of_tools(packages, tmp_path, runner, home):
    tool = [Path(sys.executable).with_name(runner[0]), *runner[1:], packages[".whl"], "growpool"]
    env = {name: tmp_path / home / name for name in ("PIPX_HOME", "UV_CACHE_DIR", "UV_TOOL_DIR")}
    run_main_job(tool, tmp_path, env | {"UV_PYTHON": sys.executable})
    assert list((tmp_path / home).rglob("libgrowpool.so"))


@pytest.mark.routes
def test_pip_builds_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    pip_install(tmp_path / "my env", f"git+{ROOT.as_uri()}")
    run_main_job([tmp_path / "my env/bin/growpool"], tmp_path)
    check_what_a_job_loads(tmp_path / "my env", tmp_path)


@pytest.mark.routes
def test_pip_builds_from_the_sdist_under_a_path_with_a_space(tmp_path):
    make = f"import wheel_backend; print(wheel_backend.build_sdist({str(tmp_path)!r}))"
    sdist = shell(sys.executable, "-c", make, cwd=ROOT / "scripts").strip()
    (source := tmp_path / "my source").mkdir()
    shell("tar", "-xf", tmp_path / sdist, "-C", source, "--strip-components=1")
    pip_install(tmp_path / "venv", "--config-settings", "setup-args=-Doptimization=0 -Db_lto=false", source)
    shutil.rmtree(source)
    try_out(tmp_path / "venv", tmp_path)


@pytest.mark.parametrize(("name", "is_refused"), [("a b", False), ("a:b", True), ("a;b", True)])
def test_a_path_is_refused_only_if_the_loader_cannot_take_it(sim, name, is_refused):
    for part in CLI, SHIM:
        copy = sim.folder / name / part.relative_to(BUILD)
        copy.parent.mkdir(parents=True)
        shutil.copy(part, copy)
    run = [sim.folder / name / CLI.relative_to(BUILD), "run", "--limit", "1GB", "--", DEMO]
    done = sim.run(run, shim=False, status=2 if is_refused else 0)
    assert "under another path" in done.stderr if is_refused else "out of memory" in done.stdout


@pytest.mark.extra
def test_the_deb(packages, tmp_path):
    assert "Inst growpool" in shell("apt-get", "install", "--simulate", "--reinstall", packages[".deb"])
    shell("dpkg-deb", "--extract", packages[".deb"], tmp_path)
    try_out(tmp_path / "usr", tmp_path)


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
