"""The manual's commands run, with simgpu for the GPU and stand-ins for the user's programs."""

import os
import re
import shutil
import sys

import pytest
from support import CLI, ROOT, SANITIZER, SHIM, TESTS, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install or build, which .ci/run and test_install.py do; or need a machine of another kind.
NOT_RUN = ("scripts/", "git clone", "pip install", "docker ")

TRAIN = """
from cuda_calls import *
start()
weights = alloc(8 * MIB)
for step in range(60):
    if block := try_alloc((1 + step % 3) * MIB):
        free(block)
"""
RANKS = 'for rank in 0 1; do env {0}=$rank {1}=2 SLURM_JOB_ID=7 {2} "${{@:3}}" || exit; done'
STAND_INS = {
    "python": f'exec {sys.executable} "$@"',
    "server": "exec python train.py",
    "torchrun": RANKS.format("RANK", "WORLD_SIZE", "python"),
    "srun": RANKS.format("SLURM_PROCID", "SLURM_NTASKS", ""),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def user(sim):
    (sim.folder / "bin").mkdir(), (sim.folder / "lib").mkdir()
    for name, script in STAND_INS.items():
        (sim.folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (sim.folder / "bin" / name).chmod(0o755)
    (sim.folder / "bin/growpool").symlink_to(CLI)
    (sim.folder / "lib/libgrowpool.so").symlink_to(SHIM)
    (sim.folder / "server").symlink_to("bin/server")
    (sim.folder / "train.py").write_text(TRAIN)
    shutil.copy(TESTS / "data/oom_two_streams.pickle", sim.folder / "snapshot.pickle")
    return {"PATH": f"{sim.folder}/bin:{os.environ['PATH']}", "PREFIX": sim.folder, "SIMGPU_DEVICES": 2}


def runnable(page):
    return [block for block in blocks(page, "sh") if not any(words in block for words in NOT_RUN)]


@pytest.mark.skipif(bool(SANITIZER), reason="some set LD_PRELOAD, where a sanitizer has to come first")
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_the_commands_run(sim, user, page):
    for block in runnable(page):
        done = sim.run(["sh", "-ec", block], env=user, shim=False)
        assert "cannot be preloaded" not in done.stderr and "no allocation" not in done.stderr


def test_the_python_example_of_the_api_runs(sim):
    (example,) = blocks(ROOT / "docs/api.md", "python")
    done = sim.run(python("start(); run_one_step = lambda: alloc(1000)\n" + example))
    assert "'requested': 1000," in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
