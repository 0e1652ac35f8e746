import pytest
from groups import Group
from support import Machine

OPT_IN = ("gpu", "paddle", "extra", "routes", "arm")


def pytest_addoption(parser):
    for name in OPT_IN:
        parser.addoption(f"--{name}", action="store_true", help=f"add the tests marked {name}")
    parser.addoption(
        "--operations", type=int, default=500_000, help="of the stress test, over all its settings"
    )
    parser.addoption("--kills", type=int, default=40, help="among the racing members of a group")
    parser.addoption("--seed", type=int, default=1, help="of the stress test")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        return all(config.getoption(name) or not item.get_closest_marker(name) for name in OPT_IN)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = [item for item in items if wanted(item)]


@pytest.fixture
def sim(tmp_path):
    return Machine(tmp_path, simulated=True)


@pytest.fixture
def gpu(tmp_path):
    return Machine(tmp_path, simulated=False)


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """The test runs on simgpu, and with --gpu on the real driver too."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def undisturbed(sim):
    """For tests that count descriptors: a job that starts connects to each other one in its status_dir."""
    sim.flags["status_dir"] = sim.folder / "status"


@pytest.fixture
def group(sim):
    with Group(sim) as members:
        yield members
