"""For test jobs: the driver, opened as a program with no runtime opens it, and growpool's API."""

import ctypes
import json
import os  # noqa: F401 (jobs take it from here, with everything else)
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
api = ctypes.CDLL(None)
driver = ctypes.CDLL("libcuda.so.1")


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def call(name, *arguments):
    result = getattr(driver, name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def start(device=0):
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    return context


def try_alloc(size):
    address = c_uint64()
    result = driver.cuMemAlloc_v2(byref(address), c_size_t(int(size)))
    assert result in (0, 2), result
    return address.value if result == 0 else None


def alloc(size):
    address = try_alloc(size)
    assert address, f"{size} bytes were refused"
    return address


def free(address):
    call("cuMemFree_v2", c_uint64(address))


def fill(address, size, byte):
    call("cuMemsetD8_v2", c_uint64(address), byte, c_size_t(size))
    call("cuCtxSynchronize")


def read(address, size):
    """The distinct bytes there."""
    copy = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", copy, c_uint64(address), c_size_t(size))
    return set(copy.raw)


def free_mib():
    available = c_size_t()
    call("cuMemGetInfo_v2", byref(available), None)
    return available.value // MIB


def export(address):
    handle = Handle()
    call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
    return bytes(handle).hex()


def try_import(handle):
    address = c_uint64()
    result = driver.cuIpcOpenMemHandle_v2(byref(address), Handle.from_buffer_copy(bytes.fromhex(handle)), 1)
    assert result in (0, 1), result
    return address.value if result == 0 else None


def stats(device=0):
    names = ["requested", "peak_requested", "allocated", "peak_allocated", "reserved", "peak_reserved"]
    values = (c_uint64 * len(names))()
    assert api.growpool_get_stats(device, values, c_size_t(ctypes.sizeof(values))) == 0
    return dict(zip(names, values, strict=True))


def block_map():
    text = ctypes.create_string_buffer(1 << 20)
    api.growpool_block_map(text, c_size_t(len(text)))
    return json.loads(text.value)


def pause(*words):
    """Tells the test something, and waits for its word to go on."""
    print(*words, flush=True)
    sys.stdin.readline()
