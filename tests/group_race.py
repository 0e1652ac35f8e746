"""
usage: group_race.py kill|stop COUNT
Sixteen members race for a limit of 1,024 MiB, and are killed or stopped at random moments. The card
is far larger, and simgpu's own count of it is the witness.
"""

import mmap
import os
import random
import signal
import sys
import time
import traceback

from cuda_calls import MIB, byref, c_uint64, call, driver, free, start, try_alloc, try_create, wait_until

MEMBERS, LIMIT = 16, 1024 * MIB
requests = memoryview(mmap.mmap(-1, 8 * MEMBERS)).cast("Q")  # that each has finished


def card_used():
    total, available = c_uint64(), c_uint64()
    driver.simgpu_memory(0, byref(total), byref(available))
    return total.value - available.value


def race(index):
    if index % 3 == 0:
        os.environ["GROWPOOL_USE_VIRTUAL_MEMORY_AUTO_GROWTH"] = "1"
    if index % 2 == 0:
        os.environ["GROWPOOL_MAX_IDLE_MB"] = "0"
    start()
    routes = [(try_alloc, free), (try_create, lambda handle: call("cuMemRelease", c_uint64(handle)))]
    while True:
        take, give = random.choice(routes)
        if block := take(random.randrange(2, 300, 2) * MIB):
            assert card_used() <= LIMIT, "the sum has passed the limit"
            time.sleep(random.choice([0, 0.002]))
            give(block)
        requests[index] += 1


def take_everything(_):
    start()
    assert try_alloc(LIMIT), "a share has been lost"


def spawn(work, index):
    if pid := os.fork():
        return pid
    try:
        work(index)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    return os.waitpid(pid, 0)[1] == signal.SIGKILL


def await_progress(but=None):
    before = list(requests)
    wait_until(lambda: all(requests[i] > before[i] for i in range(MEMBERS) if i != but))


def disturb(pids, how):
    victim = random.randrange(MEMBERS)
    time.sleep(random.uniform(0, 0.01))
    if how == "kill":
        old, pids[victim] = pids[victim], spawn(race, victim)
        assert kill(old), "a member has failed"
    else:
        os.kill(pids[victim], signal.SIGSTOP)
        await_progress(but=victim)
        os.kill(pids[victim], signal.SIGCONT)


def main(how, count):
    pids = [spawn(race, index) for index in range(MEMBERS)]
    try:
        for done in range(int(count)):
            if done % 20 == 0:
                await_progress()
            disturb(pids, how)
        await_progress()
    finally:
        survived = [kill(pid) for pid in pids]
    assert all(survived), "a member has failed"
    assert os.waitpid(spawn(take_everything, 0), 0)[1] == 0


main(*sys.argv[1:])
