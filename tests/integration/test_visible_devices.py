"""CUDA_VISIBLE_DEVICES on simgpu."""

import pytest
from support import finish, python, told

CARDS = {"SIMGPU_DEVICES": 3, "SIMGPU_MEMORY_MB": 1024}
UUID = "GPU-51000000-0000-0000-0000-00000000000"
NO_DEVICE, INVALID_DEVICE = 100, 101

LIST_CARDS = python("""
    count, uuid = ctypes.c_int(), (ctypes.c_ubyte * 16)()
    if error := driver.cuInit(0):
        sys.exit(tell(error))
    call("cuDeviceGetCount", byref(count))
    tell([call("cuDeviceGetUuid_v2", uuid, device) or uuid[15] for device in range(count.value)])
""")


@pytest.mark.parametrize(
    ("visible", "seen"),
    [
        (None, [0, 1, 2]),
        ("1", [1]),
        ("2, 0", [2, 0]),
        ("2,3,0", [2]),
        (f"{UUID}2,{UUID}1", [2, 1]),
        (UUID, NO_DEVICE),  # all three begin so
        ("", NO_DEVICE),
        ("-1", NO_DEVICE),
        ("1,1", INVALID_DEVICE),
    ],
)
def test_the_list_chooses_and_orders_the_cards(sim, visible, seen):
    assert told(sim.run(LIST_CARDS, env=CARDS | {"CUDA_VISIBLE_DEVICES": visible}, shim=False)) == [[seen]]


def test_processes_that_number_a_card_differently_share_it_and_nvml_sees_all(sim):
    holder = sim.start(python("start(); pause(alloc(600 * MIB))"), env=CARDS | {"CUDA_VISIBLE_DEVICES": 2})
    holder.stdout.readline()
    job = python("""
        start(1)
        tell(free_mib(), try_alloc(600 * MIB), [nvml_info(index)[0][1] for index in range(3)])
    """)
    done = sim.run(job, env=CARDS | {"CUDA_VISIBLE_DEVICES": "1,2"}, shim=False)
    assert told(done) == [[424, None, [1024, 1024, 424]]]
    finish(holder, stdin="\n")
