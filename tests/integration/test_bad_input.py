"""What fuzzing has found, and input beyond the stated limits."""

import gzip
import resource

import pytest
from support import BUILD, CLI, SANITIZER, TESTS

INPUTS = TESTS / "fuzz/inputs"
HEADER = b'{"format":"growpool-trace","version":1}\n'
MIB = 1 << 20


@pytest.mark.parametrize("name", sorted(folder.name for folder in INPUTS.iterdir()))
def test_the_fuzzers_inputs(sim, name):
    target = name if (TESTS / f"fuzz/{name}.c").exists() else "reader"
    sim.run([BUILD / f"tests/fuzz/fuzz_{target}", *(INPUTS / name).iterdir()], shim=False)


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    if not SANITIZER:
        resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))


@pytest.mark.parametrize(
    ("start", "filling", "mib", "cause"),
    [
        (HEADER + b'{"op":"', b"x", 1024, "longer than 16.00 MiB"),
        (b'{"format":"growpool-dump","x":"', b"x", 1024, "longer than 256.00 MiB"),
        (b"Thread,Time,Action,Pointer,Size,Stream\n", b"1", 1024, "longer than 16.00 MiB"),
        (b"", b"\0", 1024, "begins with a NUL byte"),
        (HEADER + b'{"seq":1,"x":' + b"[" * 9999 + b"}\n", b"{}", 1, "maximum parsing depth"),
        (b"\x80\x04", b"\x8b\xfa\xff\0\0" + bytes(0xFFFA) + b"0", 2100, "larger than 2 GiB"),
    ],
    ids=["record", "dump", "row", "zeros", "nesting", "pickle"],
)
def test_a_small_file_that_stands_for_a_huge_one_is_refused(sim, start, filling, mib, cause):
    member = gzip.compress(filling * (MIB // len(filling)))
    (sim.folder / "bomb").write_bytes(gzip.compress(start) + member * mib)
    assert cause in sim.run([CLI, "report", "bomb"], shim=False, status=2, preexec_fn=capped).stderr


def test_a_plan_has_a_limit_too(sim):
    assert "larger than 16 MiB" in sim.cli("probe", "--plan", "/dev/zero", status=2).stderr
