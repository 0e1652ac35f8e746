"""`run`, `env`, `doctor`, help, and an installed copy."""

import json
import shutil
import signal
import subprocess

import pytest
from support import BUILD, CLI, DEMO, PROGRAMS, SANITIZER, SHIM, finish, python

VERBS = ["run", "env", "flags", "doctor", "probe", "top", "dump", "explain"]
VERBS += ["report", "tune", "diff", "merge", "export", "check", "replay"]


def test_help_has_examples_and_version_a_number(sim):
    overview = sim.cli("--help").stdout
    for verb in VERBS:
        assert f"\n  {verb} " in overview
        assert f"growpool {verb}" in sim.cli(verb, "--help").stdout.split("examples:")[1]
    assert sim.cli("--version").stdout.split()[1][0].isdigit()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "usage"),
        (["chek"], '"chek"'),
        (["check"], "needs a trace"),
        (["check", "--leeks", "t"], "--leeks"),
        (["run"], "needs a command"),
        (["run", "--limit"], "needs a value"),
        (["run", "--limit", "1,5", "true"], '"1,5"'),
        (["run", "--sim-devices", "0", "true"], "--sim-devices"),
        (["env", "--set", "reserve"], "NAME=VALUE"),
        (["env", "--set", "reserve_md=1"], "did you mean reserve_mb"),
        (["env", "stray"], '"stray"'),
    ],
)
def test_bad_usage_names_its_cause(sim, words, cause):
    done = sim.cli(*words, status=2)
    assert done.stdout == ("false\n" if words[:1] == ["env"] else "") and cause in done.stderr


def test_run_exports_only_growpool_names(sim):
    job = python("print(json.dumps(dict(os.environ)))")
    options = ["--limit", "1.5g", "--trace", "t.%p", "--set", "FLAGS_free_idle_chunk=on"]
    env = json.loads(sim.cli("run", *options, *job).stdout)
    assert not [name for name in env if name.startswith("FLAGS_")]
    assert (env["GROWPOOL_GPU_MEMORY_LIMIT_MB"], env["GROWPOOL_FREE_IDLE_CHUNK"]) == ("1536", "true")
    assert env["GROWPOOL_TRACE_FILE"] == f"{sim.folder}/t.%p"


def test_run_passes_on_status_and_signals(sim):
    sim.cli("run", "--", *python("sys.exit(7)"), status=7)
    sim.cli("run", "--", *python("os.kill(os.getpid(), 15)"), status=-signal.SIGTERM)
    missing = sim.cli("run", "--", "no-such-program", status=127)
    assert missing.stderr == "growpool: cannot run no-such-program: No such file or directory\n"

    job = python("""
        import signal, time
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(9))
        print("ready")
        time.sleep(100)
    """)
    for number, status in [(signal.SIGUSR1, 9), (signal.SIGKILL, -signal.SIGKILL)]:
        launcher = sim.start([CLI, "run", "--", *job], shim=False)
        launcher.stdout.readline()
        launcher.send_signal(number)
        launcher.wait(60)
        launcher.communicate(timeout=60)  # ends only when the job has let go of the pipes
        finish(launcher, status)


def test_run_says_when_it_saw_no_allocation(sim):
    assert "saw no allocation from true" in sim.cli("run", "true").stderr
    grandchild = python(f"import subprocess; subprocess.run([{str(DEMO)!r}], check=True)")
    assert sim.cli("run", "--", CLI, "run", "--", *grandchild).stderr == ""


def test_run_never_loads_a_second_copy_of_the_shim(sim):
    copy = shutil.copy(SHIM, sim.folder / "renamed.so")
    job = python("print(os.environ['LD_PRELOAD'])")
    preloads = sim.cli("run", *job, env={"LD_PRELOAD": f"{PROGRAMS / 'liblayer1.so'} {copy} {SHIM}"}).stdout
    assert preloads.strip().split(":")[bool(SANITIZER) :] == [str(PROGRAMS / "liblayer1.so"), str(SHIM)]


def test_env_prints_lines_that_a_shell_takes(sim):
    exports = sim.cli("env", "--simulate", "--sim-memory", "1GB", "--trace", "it's a $trace").stdout
    done = sim.run(["sh", "-c", f"{exports}\ncd / && exec {DEMO}"], env={"LD_LIBRARY_PATH": ""}, shim=False)
    assert "out of memory" in done.stdout
    sim.cli("check", "it's a $trace")


def details(sim, *words, subject, status=0, **options):
    checks = sim.cli_json("doctor", *words, status=status, **options)["checks"]
    return " | ".join(check["detail"] for check in checks if check["subject"] == subject)


def test_doctor_reports_the_driver_and_whether_allocations_are_seen(machine):
    assert "virtual memory: yes" in details(machine, subject="device")
    assert "were seen, in 1 process" in details(machine, "--", DEMO, subject="command")
    assert "saw no allocation" in details(machine, "--", "true", subject="command", status=1)


def test_doctor_reports_problems(sim):
    assert "CUDA 12.2; context events: no" in details(
        sim, subject="driver", env={"SIMGPU_DRIVER_VERSION": 12020}
    )
    assert '"1,5"' in details(sim, subject="flags", status=1, flags={"reserve_mb": "1,5"})
    found = details(
        sim, subject="preload", status=1, env={"LD_PRELOAD": f"{PROGRAMS}/libinterposer.so:/no.so"}
    )
    assert "also defines cuMemAlloc_v2" in found and "/no.so could not be loaded" in found


def test_doctor_tells_which_layer_owns_each_flag(sim):
    library = shutil.copy(PROGRAMS / "liblayer1.so", sim.folder / "libpaddle.so")
    job = python(f"ctypes.CDLL({str(library)!r}); start(); alloc(1)")
    flags = {"gpu_memory_limit_mb": 4096, "free_idle_chunk": 1}
    expected = "FLAGS_gpu_memory_limit_mb is growpool's | FLAGS_free_idle_chunk is {}'s"
    assert details(sim, "--", *job, subject="flag", flags=flags) == expected.format("Paddle")
    assert details(sim, "--", DEMO, subject="flag", flags=flags) == expected.format("growpool")


def test_an_installed_copy_works_wherever_it_is_moved(sim):
    stage = sim.folder / "stage"
    subprocess.run(
        ["meson", "install", "--quiet", "--no-rebuild", "-C", BUILD, "--destdir", stage], check=True
    )
    (program,) = stage.glob("**/bin/growpool")
    prefix = program.parent.parent.rename(sim.folder / "moved")
    assert (prefix / "include/growpool/growpool.h").exists() and (
        prefix / "lib/pkgconfig/growpool.pc"
    ).exists()

    command = [prefix / "bin/growpool", "run", "--simulate", "--trace", "t", "--", DEMO]
    assert sim.run(command, env={"LD_LIBRARY_PATH": ""}, shim=False).stderr == ""
    sim.run([prefix / "bin/growpool", "check", "t"], shim=False)


def test_run_warns_of_what_would_surprise(sim):
    assert "no limit and no trace" in sim.cli("run", "--limit", "1", DEMO, flags={"disable": 1}).stderr
    assert sim.cli("run", "--trace", "t", DEMO).stderr == ""
    assert "gets a number" in sim.cli("run", "--trace", "t", DEMO).stderr
    assert "beside it: t.1" in sim.cli("report", "t").stderr
    assert "new dump gets a number" in sim.cli("run", "--dump", "t", DEMO).stderr
    assert "as things stand" in sim.cli("run", "--dump", "no/d", DEMO).stderr
    assert (
        sim.cli("doctor", "--dump", "no/d", "--trace", "no/t", status=1).stdout.count("cannot be written")
        == 2
    )


def test_a_later_dump_is_pointed_out_only_if_another_process_wrote_it(sim):
    job = python("start(); try_alloc(200 * MIB); alloc(MIB)")
    sim.cli("run", "--limit", "100", "--dump", "d.json", "--", *job)
    assert (sim.folder / "d.1.json").exists() and sim.cli("explain", "d.json", status=1).stderr == ""
    sim.cli("run", "--dump", "d.json", "--", *job)
    assert "beside it: d.2.json" in sim.cli("explain", "d.json", status=1).stderr


def test_an_option_that_lacks_its_value_is_named(sim):
    assert "--spill needs a value before the --" in sim.cli("run", "--spill", "--", DEMO, status=2).stderr
