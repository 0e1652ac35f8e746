"""IPC on a stitched pool's blocks, whose pages go to the importer as descriptors."""

import pytest
from sharing import EXPORTER, READER, STITCHED, hear, job, resume
from support import finish, told

pytestmark = pytest.mark.usefixtures("undisturbed")


@pytest.mark.parametrize("page", [2, 8])
def test_blocks_and_views_are_shared_both_ways_by_pointer_or_by_range(machine, page):
    exporter = job(f"""
        page = {page} * MIB
        left, middle, right = (filled(page, 9) for _ in range(3))
        free(left), free(right)
        sizes = [2 * page - 4096, 1000, 3000, page + 8, page]
        blocks = [filled(size, byte) for byte, size in enumerate(sizes, 1)]
        assert not 0 <= blocks[0] - left < 8 * page, "it is a view"
        for block, size in zip(blocks, sizes):
            assert export(block) == export(block + size - 1) == export(extent(block + size // 2)[0])
        pause(*map(export, blocks))
        tell(*[list(read(block, size)) for block, size in zip(blocks, sizes)], *read(middle, page))
    """)
    importer = job("""
        for block in list(map(try_import, handles)):
            base, size = extent(block + 999)
            tell(base == block, block % 512, size, *read(block, size), extent(block + size))
            fill(block, size, 10 + min(read(block, 1)))
            assert close(block + 512) == 1 and close(block) == 0 and extent(block) is None
    """)
    process = machine.start(exporter, STITCHED | {"stitch_page_mb": page})
    sizes = [(2 * page << 20) - 4096, 1000, 3000, (page << 20) + 8, page << 20]
    done = machine.run_checked(importer + hear(process))
    assert told(done) == [[True, 0, size, byte, None] for byte, size in enumerate(sizes, 1)]
    ended = finish(process)
    assert told(ended) == [[[11], [12], [13], [14], [15], 9]]
    assert ended.stderr == done.stderr == ""


def test_an_importer_without_the_shim_gets_an_error(machine):
    exporter = machine.start(job("pause(*[export(alloc(MIB)) for _ in range(200)])"), STITCHED)
    handles = hear(exporter)
    importer = job("""
        opened = [Handle.from_buffer_copy(bytes.fromhex(handle)) for handle in handles]
        tell(*[driver.cuIpcOpenMemHandle_v2(byref(c_uint64()), handle, 1) for handle in opened])
        assert read(filled(MIB, 3), MIB) == {3}
    """)
    for options in ({"shim": False}, {"env": {"GROWPOOL_DISABLE": 1}}):
        (codes,) = told(machine.run(importer + handles, **options))
        assert len(codes) == 200 and all(codes)
    finish(exporter)


def test_a_ticket_opens_only_as_it_was_issued(machine):
    exporter = machine.start(job("pause(export(filled(MIB, 1)), export(filled(MIB, 2)))"), STITCHED)
    first, second = hear(exporter)
    damaged = [first[: 2 * at] + second[2 * at : 2 * at + 8] + first[2 * at + 8 :] for at in (16, 28, 32)]
    assert told(machine.run(READER + [first, *damaged])) == [[[1], None, None, None]]
    finish(exporter)


def test_opens_are_counted_and_a_neighbour_in_the_page_stays_mapped(machine):
    exporter = machine.start(job("pause(export(filled(4096, 1)), export(filled(4096, 2)))"), STITCHED)
    importer = job("""
        neighbour = try_import(handles[1])
        for _ in range(3):
            block, again = try_import(handles[0]), try_import(handles[0])
            tell(block == again, close(block), *read(block, 4096), close(block), close(block))
        tell(*read(neighbour, 4096))
    """)
    assert told(machine.run(importer + hear(exporter))) == [[True, 0, 1, 0, 1]] * 3 + [[2]]
    finish(exporter)


@pytest.mark.parametrize("ending", ["free(block)", "free_async(block)", "reset", "exit"])
def test_a_stale_ticket_fails_even_where_it_is_open(machine, ending):
    code = {"reset": 'call("cuDevicePrimaryCtxReset_v2", 0); start()', "exit": "sys.exit()"}
    source = f"""
        block = filled(3 * MIB, 1)
        pause(export(block))
        {code.get(ending, ending)}
        pause(export(filled(3 * MIB, 2)))
    """
    exporter = machine.start(job(source), STITCHED)
    importer = job("""
        block = try_import(handles[0])
        pause("open")
        tell(try_import(handles[0]), close(block), try_import(handles[0]))
    """)
    importer = machine.start(importer + hear(exporter))
    hear(importer), resume(exporter)
    exporter.wait() if ending == "exit" else hear(exporter)
    assert told(finish(importer)) == [[None, 0, None]]
    finish(exporter)


def test_thousands_of_pages_pass_through_a_few_descriptors(machine):
    exporter = job("""
        block = alloc(4096 * MIB)
        for page in range(2048):
            fill(block + page * 2 * MIB, 1, page % 251)
        handle = export(block)
        leave_descriptors(8)
        pause(handle)
    """)
    importer = job("""
        alloc(2 * MIB)
        known = descriptors()
        leave_descriptors(5)
        block = try_import(handles[0])
        tell(all(read(block + page * 2 * MIB, 1) == {page % 251} for page in range(2048)), close(block))
        tell(descriptors() == known)
    """)
    process = machine.start(exporter, STITCHED)
    assert told(machine.run(importer + hear(process))) == [[True, 0], [True]]
    assert finish(process).stderr == ""


@pytest.mark.parametrize("side", ["exporter", "importer"])
def test_a_process_with_no_descriptor_left_gives_an_error(sim, side):
    short = {side: "leave_descriptors(1)"}
    source = f"handle = export(alloc(MIB)); {short.get('exporter', 'None')}; pause(handle)"
    exporter = sim.start(job(source), STITCHED)
    source = f"alloc(2 * MIB); {short.get('importer', 'None')}; tell(try_open(handles[0])[0])"
    done = sim.run(job(source) + hear(exporter))
    assert told(done) == [[205]]
    said = done.stderr + finish(exporter).stderr
    assert {"exporter": "out of descriptors", "importer": "Too many open files"}[side] in said


def test_the_export_waits_for_the_previous_owners_work(machine):
    source = """
        stream, old = new_stream(), alloc(2 * MIB)
        call("cuLaunchHostFunc", stream, api.usleep, c_void_p(1_500_000))
        call("cuMemsetD8Async", c_uint64(old), 1, c_size_t(2 * MIB), stream)
        free(old)
        assert alloc(2 * MIB) == old
        pause(export(old))
        call("cuCtxSynchronize")
        tell(*read(old, 2 * MIB))
    """
    exporter = machine.start(job(source), STITCHED | {"free_mode": "ordered"})
    machine.run(job("fill(try_import(handles[0]), 2 * MIB, 2)") + hear(exporter))
    assert told(finish(exporter)) == [[2]]


def test_a_device_that_cannot_export_pages_says_so(sim):
    done = sim.run(job("export(filled(MIB, 1))"), STITCHED, {"SIMGPU_DESCRIPTORS": 0}, status=1)
    assert "cuIpcGetMemHandle gave 1" in done.stderr
    assert "turn off use_virtual_memory_auto_growth" in done.stderr


def test_a_driver_that_refuses_exportable_pages_still_serves_the_job(sim):
    source = """
        alloc(2 * MIB)
        before("cuMemCreate", 0, lambda: driver.simgpu_fail(1, 801, False))
        export(filled(2 * MIB, 1))
    """
    assert "turn off use_virtual_memory_auto_growth" in sim.run(job(source), STITCHED, status=1).stderr


def test_peers_of_the_importer_read_the_block_whenever_access_was_enabled(sim):
    devices = {"SIMGPU_DEVICES": 3}
    exporter = sim.start(job("start(2); pause(*[export(filled(MIB, n)) for n in (1, 2)])"), STITCHED, devices)
    importer = job("""
        early = try_import(handles[0])
        start(1)
        assert driver.cuMemsetD8_v2(c_uint64(early), 0, c_size_t(1)) == 1
        call("cuCtxEnablePeerAccess", context, 0)
        start(0)
        late = try_import(handles[1])
        start(1)
        tell(*read(early, MIB), *read(late, MIB))
        stream = new_stream()
        call("cuLaunchHostFunc", stream, api.usleep, c_void_p(100_000))
        call("cuMemsetD8Async", c_uint64(late), 3, c_size_t(MIB), stream)
        tell(close(late), driver.cuStreamQuery(stream))
    """)
    assert told(sim.run(importer + hear(exporter), env=devices)) == [[1, 2], [0, 0]]
    finish(exporter)


@pytest.mark.parametrize("mode", [0, 1, 2], ids=["global", "thread_local", "relaxed"])
def test_an_open_and_a_close_leave_the_importers_capture_whole(machine, mode):
    exporter = machine.start(EXPORTER, STITCHED)
    importer = job(f"""
        stream = new_stream()
        call("cuStreamBeginCapture_v2", stream, {mode})
        tell(close(try_import(handles[0])), driver.cuStreamEndCapture(stream, byref(c_void_p())))
    """)
    assert told(machine.run(importer + hear(exporter))) == [[0, 0]]
    finish(exporter)


@pytest.mark.threaded
def test_threads_export_and_import_at_once_in_both_directions(machine):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        def offer(byte):
            start()
            free(alloc(byte * MIB))
            return export(filled(byte * MIB // 2, byte))

        def visit(turn):
            start()
            byte = turn % 12 + 1
            block = try_import(theirs[byte - 1])
            own = alloc(byte * MIB)
            export(own), free(own)
            return read(block + byte * MIB // 2 - 64, 64) == {byte} and close(block) == 0

        with ThreadPoolExecutor(16) as threads:
            print(*threads.map(offer, range(1, 13)))
            theirs = input().split()
            pause(all(threads.map(visit, range(600))))
    """
    pair = [machine.start(job(source), STITCHED | {"max_idle_mb": 0}) for _ in range(2)]
    for process, handles in zip(pair, [hear(process) for process in pair][::-1], strict=True):
        print(*handles, file=process.stdin, flush=True)
    assert [hear(process) for process in pair] == [["True"]] * 2
    assert [finish(process).stderr for process in pair] == ["", ""]
