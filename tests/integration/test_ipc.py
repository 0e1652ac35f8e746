"""IPC between a pooled process and others, with and without the shim."""

import os
import signal
from pathlib import Path

from support import finish, python

EXPORTER = python("""
    start()
    whole = alloc(8 * MIB)
    parts = [alloc(MIB), alloc(MIB)]
    for byte, (block, size) in enumerate([(whole, 8 * MIB), (parts[0], MIB), (parts[1], MIB)], 1):
        fill(block, size, byte)
    pause(export(whole), *map(export, parts))
    free(whole)
    free(parts[0])
    pause(stats()["reserved"] // MIB)
""")
IMPORTER = python("""
    start()
    print([block and read(block, MIB) for block in map(try_import, sys.argv[1:])])
""")
SHARED = {"auto_growth_chunk_size_in_mb": 4}


def segments_of(pid):
    rows = [row.split() for row in Path("/proc/sysvipc/shm").read_text().splitlines()]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:] if row[4] == str(pid)]


def test_importers_get_the_right_bytes_or_an_error(machine):
    exporter = machine.start(EXPORTER, SHARED)
    handles = exporter.stdout.readline().split()
    assert machine.run(IMPORTER + handles).stdout == "[{1}, {2}, {3}]\n"
    assert machine.run(IMPORTER + handles, shim=False).stdout == "[{1}, None, None]\n"

    print(file=exporter.stdin, flush=True)
    assert exporter.stdout.readline() == "4\n", "the exported chunk went back to the driver"
    assert machine.run(IMPORTER + handles).stdout == "[None, None, {3}]\n"
    assert finish(exporter).stderr.count("GROWPOOL_ALLOCATOR_STRATEGY=passthrough") == 1


def test_passthrough_keeps_blocks_whole(machine):
    exporter = machine.start(EXPORTER, SHARED, {"GROWPOOL_ALLOCATOR_STRATEGY": "passthrough"})
    handles = exporter.stdout.readline().split()
    assert machine.run(IMPORTER + handles, shim=False).stdout == "[{1}, {2}, {3}]\n"
    assert finish(exporter).stderr == ""


def test_the_side_channel_is_private_and_dies_with_a_killed_exporter(sim):
    exporter = sim.start(EXPORTER, SHARED)
    handles = exporter.stdout.readline().split()
    segments = segments_of(exporter.pid)
    assert len(segments) == 2, "simgpu's memory, and the directory"
    assert {(segment["perms"][-3:], int(segment["uid"])) for segment in segments} == {("600", os.getuid())}

    exporter.kill()
    finish(exporter, -signal.SIGKILL)
    assert segments_of(exporter.pid) == []
    importer = sim.run(IMPORTER + handles)
    assert importer.stdout == "[None, None, None]\n"
    assert "exporter has exited" in importer.stderr


def test_a_reset_revokes_handles(sim):
    exporter = sim.start(
        python("""
            start()
            handle = export(alloc(MIB))
            call("cuDevicePrimaryCtxReset_v2", 0)
            start()
            pause(handle, export(alloc(MIB)))
        """),
        SHARED,
    )
    assert sim.run(IMPORTER + exporter.stdout.readline().split()).stdout == "[None, {0}]\n"
    finish(exporter)


def test_the_async_backend_refuses_an_export_by_name(machine):
    job = python("start(); export(alloc(MIB))")
    done = machine.run(job, {"use_cuda_malloc_async_allocator": 1}, status=1)
    assert "turn off use_cuda_malloc_async_allocator" in done.stderr
