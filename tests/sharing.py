"""Exporters and importers, for the tests of IPC on stitched memory."""

import textwrap
from pathlib import Path

from support import python

STITCHED = {"use_virtual_memory_auto_growth": 1, "stitch_page_mb": 2}
CARD_MIB = 81920
HELPERS = """
import resource, signal, threading

def try_open(handle):
    address = c_uint64()
    result = driver.cuIpcOpenMemHandle_v2(byref(address), Handle.from_buffer_copy(bytes.fromhex(handle)), 1)
    return result, address.value

def close(block):
    return driver.cuIpcCloseMemHandle(c_uint64(block))

def extent(pointer):
    base, size = c_uint64(), c_size_t()
    result = driver.cuMemGetAddressRange_v2(byref(base), byref(size), c_uint64(pointer))
    return None if result else (base.value, size.value)

def filled(size, byte):
    block = alloc(size)
    fill(block, size, byte)
    return block

def descriptors():
    links = [(int(name), f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return {fd: os.readlink(link) for fd, link in links if os.path.lexists(link)}

def sockets():
    return [fd for fd, target in descriptors().items() if target.startswith("socket:")]

def leave_descriptors(count):
    taken = descriptors()
    limit = [fd for fd in range(1000) if fd not in taken][count]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

class Hook(ctypes.Structure):
    _fields_ = [("when", ctypes.c_int), ("symbol", ctypes.c_char_p), ("skip", ctypes.c_uint),
                ("function", ctypes.CFUNCTYPE(None, c_void_p)), ("argument", c_void_p)]

def before(symbol, skip, action):
    before.hook = Hook(0, symbol.encode(), skip, Hook._fields_[3][1](lambda _: action()))
    driver.simgpu_intercept(before.hook)

context = start()
handles = sys.argv[1:]
"""


def job(source):
    return python(HELPERS + textwrap.dedent(source))


# A block of 40 pages, which take three replies.
EXPORTER = job("pause(export(filled(80 * MIB, 5)))")
READER = job("tell(*[block and list(read(block, extent(block)[1])) for block in map(try_import, handles)])")


def hear(process):
    words = process.stdout.readline().split()
    assert words, process.stderr.read()
    return words


def resume(process):
    print(file=process.stdin, flush=True)


def kill(process):
    process.kill()
    process.wait()


def used_mib(sim):
    return CARD_MIB - int(sim.run(python("start(); print(free_mib())"), shim=False).stdout)


def listeners():
    return {word for word in Path("/proc/net/unix").read_text().split() if "growpool-pages-" in word}


def listener_of(handle):
    return f"@growpool-pages-{bytes.fromhex(handle)[8:16][::-1].hex()}"
