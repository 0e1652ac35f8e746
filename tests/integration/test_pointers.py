"""Calls on a block that must not reach its neighbours. The conformance test has the driver's answers."""

from support import PROGRAMS, SHIM, finish, python, told

SHARED = {"auto_growth_chunk_size_in_mb": 4}
STITCHED = {"use_virtual_memory_auto_growth": 1, "serve_stream_ordered": 1, "stitch_page_mb": 2}
SYNC_MEMOPS = """
        def set_sync(block, value):
            call("cuPointerSetAttribute", byref(c_uint64(value)), 6, c_uint64(block))

        def sync(block, library=driver):
            value = c_uint64()
            result = library.cuPointerGetAttribute(byref(value), 6, c_uint64(block))
            return None if result else value.value
"""


def test_clearing_sync_memops_leaves_a_neighbour_its_guarantee(machine):
    source = """
        start()
        a, b = alloc(MIB), alloc(MIB)
        set_sync(a, 1), set_sync(b, 1), set_sync(b, 0)
        look_up = ctypes.CDLL("libc.so.6").dlsym  # not the shim's, so it finds the driver's own
        look_up.restype = c_void_p
        real = look_up(c_void_p(driver._handle), b"cuPointerGetAttribute")
        bare = type("Bare", (), {"cuPointerGetAttribute": ctypes.CFUNCTYPE(ctypes.c_int)(real)})
        tell(sync(a), sync(b), sync(a, bare), sync(b, bare))
        free(a)
        tell(sync(a), alloc(MIB) == a, sync(a))
    """
    assert told(machine.run(python(SYNC_MEMOPS + source), SHARED)) == [[1, 0, 1, 1], [None, True, 0]]


def test_sync_memops_on_a_stitched_block_is_set_on_its_context(machine):
    source = """
        start()
        block, flags = alloc(MIB), ctypes.c_uint()
        for value in (0, 1):
            set_sync(block, value)
            call("cuCtxGetFlags", byref(flags))
            tell(sync(block), flags.value & 0x80)
    """
    assert told(machine.run(python(SYNC_MEMOPS + source), STITCHED)) == [[0, 0], [1, 0x80]]


def test_an_importer_learns_nothing_of_the_rest_of_the_chunk(machine):
    exporter = machine.start(python("start(); pause(export(alloc(MIB)), export(alloc(MIB)))"), SHARED)
    source = """
        start()
        a, b = map(try_import, sys.argv[1:])
        set_sync(a, 1)
        tell(sync(a + 8), sync(b), sync(b - MIB), driver.cuIpcGetMemHandle(byref(Handle()), c_uint64(a)))
        call("cuIpcCloseMemHandle", c_uint64(a))
        tell(sync(a), sync(b))
    """
    done = machine.run(python(SYNC_MEMOPS + source) + exporter.stdout.readline().split())
    assert told(done) == [[1, 0, None, 1], [None, 0]]
    finish(exporter)


def test_the_job_cannot_change_a_stitched_pools_mappings(machine):
    """The block is a view, and the pool has no page yet 1 GiB above its first block."""
    job = python("""
        start()
        first, _, third, _ = [alloc(2 * MIB) for _ in range(4)]
        free(first), free(third)
        view, page = alloc(4 * MIB), c_uint64(try_create(2 * MIB))
        size, zero = c_size_t(2 * MIB), c_uint64(0)
        for at in map(c_uint64, [view, first, first + 1024 * MIB]):
            tell(
                driver.cuMemRetainAllocationHandle(byref(c_uint64()), at),
                driver.cuMemMap(at, size, zero, page, zero),
                driver.cuMemUnmap(at, size),
                driver.cuMemAddressFree(at, size),
                api.cuMemHostGetFlags(byref(c_uint64()), at),
            )
        fill(view, 4 * MIB, 9)
        tell(*read(view, 4 * MIB))
    """)
    assert told(machine.run_checked(job, STITCHED)) == [[1] * 5] * 3 + [[9]]


def test_only_the_jobs_own_memory_is_bound_for_multicast(sim):
    job = python("""
        start()
        ordered, own, size = c_uint64(), c_uint64(), c_size_t(2 * MIB)
        call("cuMemAllocAsync", byref(ordered), size, None)
        call("cuMemAddressReserve", byref(own), size, c_size_t(0), c_uint64(0), c_uint64(0))
        tell(own.value)
        for block in (own, ordered, c_uint64(alloc(2 * MIB))):
            api.cuMulticastBindAddr(c_uint64(7), size, block, size, c_uint64(0))
            api.cuMulticastBindAddr_v2(c_uint64(7), 0, size, block, size, c_uint64(0))
            api.cuLogicalEndpointBindAddr(7, 0, size, block, size, c_uint64(0))
    """)
    done = sim.run(job, STITCHED, {"LD_PRELOAD": f"{SHIM}:{PROGRAMS}/libbind_calls.so:libcuda.so.1"})
    (own,), *bound = told(done)
    assert bound == [[7, 0, 2 << 20, address] for address in [own] * 3 + [512] * 6]  # 512 is no block's
    assert done.stderr.count("turn off serve_stream_ordered") == 1
