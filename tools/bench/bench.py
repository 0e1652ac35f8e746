"""What the parts of compare.py share: the allocators, starting a program under one, and the tables."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


@dataclass(frozen=True)
class Mode:
    options: tuple[str, ...] | None = None  # for `growpool run`; None runs without the shim
    env: dict[str, str] = field(default_factory=dict)
    words: tuple[str, ...] = ()  # for jobs.py


DEFAULT = Mode()
COMPACT = Mode(("--compact",))
OWN_TENSORS = Mode(("--own-tensors",))
UNUSED_SPILL = Mode(("--spill", "8GB"))
TRACED = Mode(("--trace", "trace.%p.jsonl"))


@dataclass(frozen=True)
class Bench:
    build: Path
    scratch: Path
    rounds: int

    def launcher(self, mode: Mode) -> list[str]:
        cli = str(self.build / "tools/growpool/growpool")
        return [] if mode.options is None else [cli, "run", *mode.options]

    def run(self, mode: Mode, *command: str | Path) -> str:
        done = subprocess.run(
            [*self.launcher(mode), *command],
            cwd=self.scratch,
            env=os.environ | mode.env,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            sys.exit(f"{command} failed:\n{done.stderr}")
        return done.stdout


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in [[title, *columns], ["---"] * (len(columns) + 1), *rows]:
        print("|", " | ".join(row), "|", flush=True)
