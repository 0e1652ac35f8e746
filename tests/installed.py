"""Checks of an installed growpool, whichever way it came."""

import json
import shutil
import subprocess
import sys

from support import DEMO, MIB, Machine, python, told


def shell(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip_install(venv, *words, interpreter=sys.executable):
    """Into a new virtual environment. pip runs from ours, since installing it there takes seconds."""
    shell(interpreter, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", venv / "bin/python"]
    shell(*pip, "install", *words)
    return pip


def audited_tag(wheel):
    """The most widely usable platform that auditwheel grants."""
    return json.loads(shell(sys.executable, "-m", "auditwheel", "show", "--json", wheel))["overall_tag"]


def run_main_job(growpool, folder, env=None):
    """Limits, traces and examines a job. `growpool` is the words that start the command."""
    machine, demo = Machine(folder, simulated=False), shutil.copy(DEMO, folder)

    def cli(*words):
        return machine.run([*growpool, *words], env=env, shim=False)

    options = ["--simulate", "--limit", "512MB", "--trace", "main.jsonl", "--set", "trace_stacks=native"]
    done = cli("run", *options, "--", demo)
    assert "read back intact" in done.stdout and "out of memory" in done.stdout
    assert "ld.so" not in done.stderr and "growpool: " not in done.stderr
    assert "every recorded address" in cli("check", "main.jsonl").stdout
    assert "demo.c:" in cli("report", "main.jsonl").stdout


def check_what_a_job_loads(prefix, folder):
    """One shim and one driver, even in a nested run; the shim finds jansson; the job keeps its libraries."""
    job = python("""
        start()
        assert ctypes.CDLL("libcuda.so").cuMemAlloc_v2(byref(c_uint64()), c_size_t(MIB)) == 0
        tell(memory_info()[1], stats()["requested"])
        tell(*(os.environ[name].split(":") for name in ("LD_PRELOAD", "LD_LIBRARY_PATH")))
        tell(*{line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")})
    """)
    run = [prefix / "bin/growpool", "run", "--simulate", "--"]
    env = {"FLAGS_JSON": '{"FLAGS_gpu_memory_limit_mb": 64}', "LD_LIBRARY_PATH": "/theirs"}
    machine = Machine(folder, simulated=False)
    doctor = machine.run([*run, run[0], "doctor", "--simulate"], shim=False)
    assert doctor.stdout.count("growpool's own") == 4
    done = machine.run([*run, *run, *job], env=env, shim=False)
    figures, (preloads, path), mapped = told(done)

    assert figures == [64, MIB] and done.stderr == ""
    assert len(preloads) == len(set(preloads)) == 4
    assert set(path) <= {f"{prefix}/lib/growpool/simgpu", f"{prefix}/lib/growpool/preload", "/theirs"}
    assert path[-1] == "/theirs"
    assert sum("libgrowpool" in name for name in mapped) == 1
    (jansson,) = (name for name in mapped if "libjansson" in name)
    assert jansson.startswith(str(prefix)) == bool(list(prefix.glob("lib/growpool/libjansson*")))
