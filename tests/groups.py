"""Members of a group that a test steers, a line of Python at a time."""

import json
import os
from contextlib import ExitStack

from support import python, stop

SERVE = """
import threading
blocks = []

def take(mib):
    blocks.append(try_alloc(mib * MIB))
    return bool(blocks[-1])

def timed(action, *arguments):
    began = time.monotonic()
    return action(*arguments), time.monotonic() - began

for line in sys.stdin:
    tell(eval(line))
"""


class Member:
    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)[0]

    def __call__(self, line):
        self.send(line)
        return self.hear()

    def stop(self):
        stop(self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def end(self):
        """Returns what it wrote to stderr."""
        _, errors = self.process.communicate(timeout=30)
        assert self.process.returncode == 0, errors
        return errors


class Group(ExitStack):
    """Its members have a limit of 1,024 MiB and wait for no free, unless their flags say otherwise."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        machine.flags = {"status_dir": machine.folder / "status", "group": "team"}
        machine.flags |= {"job_limit_mb": 1024, "group_wait_ms": 0}
        self.folder = machine.folder / f"status/growpool-{os.geteuid()}"

    def start(self, command, env=None, **flags):
        member = Member(self.enter_context(self.machine.start(command, flags, env)))
        self.callback(member.kill)
        return member

    def member(self, holding=0, env=None, prefix=(), **flags):
        member = self.start([*prefix, *python("start()\n" + SERVE)], env, **flags)
        assert member(f"take({holding})" if holding else "True")
        return member

    def files(self):
        return sorted(self.folder.glob("group*"))

    def shown(self):
        return self.machine.cli_json("top", "--once")["groups"]
