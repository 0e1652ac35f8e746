"""Starts real processes under the shim, on simgpu or on a GPU, and reads what they leave behind."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

MIB = 1 << 20
TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "build")).resolve()
CLI = BUILD / "tools/growpool/growpool"
SHIM = BUILD / "preload/libgrowpool.so"
SIMGPU = BUILD / "tools/simgpu"
PROGRAMS = BUILD / "tests/programs"
DEMO = BUILD / "tools/demo/demo"

# In a sanitized build, the sanitizer's runtime, which has to be loaded before anything else.
SANITIZER = os.environ.get("TEST_SANITIZER", "")

# The jobs' interpreter. Another than ours means that the build is for aarch64, and runs under qemu.
PYTHON = os.environ.get("TEST_PYTHON", sys.executable)
EMULATED = sys.executable != PYTHON

# What would be markup, a control sequence, a new frame or a formula, were it not kept as text.
HOSTILE = '</script><img src=x onerror=alert(1)>;\x1b[2J\x9b\u202e\n=1+1,"'

# Short names for the flags that tests combine most.
NAMES = {
    "T": "small_pool_size_in_mb",
    "G": "auto_growth_chunk_size_in_mb",
    "Gs": "small_pool_auto_growth_chunk_size_in_mb",
    "Gl": "large_pool_auto_growth_chunk_size_in_mb",
    "Ps": "small_pool_pre_alloc_in_mb",
    "Pl": "large_pool_pre_alloc_in_mb",
    "L": "gpu_memory_limit_mb",
    "V2": "use_auto_growth_v2",
}

# The settings under which a job must not be able to tell that it is pooled.
STRATEGIES = {
    "default": {},
    "shared_chunks": {"auto_growth_chunk_size_in_mb": 128},
    "two_classes": {
        "small_pool_size_in_mb": 1,
        "small_pool_pre_alloc_in_mb": 8,
        "large_pool_pre_alloc_in_mb": 128,
    },
    "nothing_idle": {"max_idle_mb": 0},
    "reserve": {"reserve_mb": 128, "alloc_fill_value": 255},
    "v2": {"use_auto_growth_v2": 1, "v2_warmup_allocations": 60, "auto_growth_chunk_size_in_mb": 64},
    "arenas": {"allocator_strategy": "naive_best_fit", "fraction_of_gpu_memory_to_use": 0.01},
    "thread_local": {
        "allocator_strategy": "thread_local",
        "initial_gpu_memory_in_mb": 128,
        "reallocate_gpu_memory_in_mb": 64,
    },
    "passthrough": {"allocator_strategy": "passthrough"},
    "async_backend": {"use_cuda_malloc_async_allocator": 1},
    "stitched": {"use_virtual_memory_auto_growth": 1, "stitch_page_mb": 2, "max_idle_mb": 16},
    "stitched_ordered": {"use_virtual_memory_auto_growth": 1, "free_mode": "ordered"},
    "own_tensors": {"serve_stream_ordered": 1, "free_mode": "ordered", "allocator_strategy": "auto_growth"},
}


def python(source):
    """The command for a job that calls the driver through tests/cuda_calls.py."""
    return [PYTHON, "-u", "-c", "from cuda_calls import *\n" + textwrap.dedent(source)]


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Machine:
    """Every process starts in `folder`, with none of the caller's flags."""

    def __init__(self, folder, simulated):
        self.folder = folder
        self.simulated = simulated
        self.flags = {}  # for every process
        self.timeout = 300  # seconds, for each

    def environment(self, command, shim, flags, env):
        ours = ("FLAGS_", "GROWPOOL_", "SIMGPU_", "LD_PRELOAD", "RANK", "SLURM_", "PYTORCH_", "PADDLE_")
        result = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), result.get("PYTHONPATH")]))
        if EMULATED:  # qemu takes seconds to reserve the addresses of a large card
            result["SIMGPU_MEMORY_MB"] = "4096"
        if self.simulated:
            result.pop("CUDA_VISIBLE_DEVICES", None)
            result |= {"LD_LIBRARY_PATH": str(SIMGPU), "SIMGPU_CARD": str(self.folder / "card")}
        result |= {f"FLAGS_{name}": str(value) for name, value in (self.flags | (flags or {})).items()}
        result = {name: str(value) for name, value in (result | (env or {})).items() if value is not None}

        preloads = [SANITIZER, result.get("LD_PRELOAD", str(SHIM) if shim else "")]
        result["LD_PRELOAD"] = ":".join(filter(None, preloads))
        words = [str(word) for word in command]
        if sys.executable in words or "sh" in words:  # their leaks are not ours
            result["ASAN_OPTIONS"] = f"{result.get('ASAN_OPTIONS', '')}:detect_leaks=0"
        return result

    def start(self, command, flags=None, env=None, shim=True, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.environment(command, shim, flags, env),
            text=True,
            errors="replace",
            **(pipes | options),
        )

    def run(self, command, flags=None, env=None, shim=True, status=0, stdin=None, **options):
        return finish(self.start(command, flags, env, shim, **options), status, stdin, self.timeout)

    def cli(self, *words, status=0, flags=None, env=None, stdin=None):
        return self.run([CLI, *words], flags, env, shim=False, status=status, stdin=stdin)

    def cli_json(self, verb, *words, **options):
        return json.loads(self.cli(verb, "--json", *words, **options).stdout)

    def write_records(self, name, items):
        (self.folder / name).write_text("".join(json.dumps(item) + "\n" for item in items))
        return name

    def traces(self):
        return sorted(self.folder.glob("trace*.jsonl"))

    def run_checked(self, command, flags=None, env=None):
        """Runs a job with tracing on, and requires its traces to pass `check`."""
        done = self.run(command, flags, {"GROWPOOL_TRACE_FILE": "trace.%p.jsonl"} | (env or {}))
        self.cli("check", *self.traces())
        assert "simgpu: an event was used after" not in done.stderr
        return done

    def events(self, *ops):
        (trace,) = self.traces()
        return [event for event in records(trace)[1:] if not ops or event["op"] in ops]


def finish(process, status=0, stdin=None, timeout=300):
    try:
        out, err = process.communicate(stdin, timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, f"status {process.returncode}\n{out[-3000:]}\n{err[-3000:]}"
    return subprocess.CompletedProcess(process.args, status, out, err)


def stop(process):
    """Sending the signal is not enough: another thread of the process may run on for a moment."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def told(done):
    """What a job has passed to tell(), a list for each call."""
    return [json.loads(line) for line in done.stdout.splitlines()]


def with_tensors(source):
    """Like python(), with a stand-in for PyTorch: `torch` is programs/torch_symbols.cc."""
    return python(
        f"torch = ctypes.CDLL({str(PROGRAMS / 'libtorch_symbols.so')!r})\n"
        "tensor = lambda addr, size, type=1: torch.report_tensor(c_uint64(addr), c_uint64(size), type, 0)\n"
        + textwrap.dedent(source)
    )
