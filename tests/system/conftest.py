"""Fixtures and rules for the system suite, which runs over TCP on the host and over RDMA in
the guest. PENSTOCK_BUILD names the build folder. support/rig.py shows how to write a test.
"""

import os
import shutil
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import machine  # noqa: E402
from support.drives import eight_drives  # noqa: E402
from support.namespaces import keep_mounts_private  # noqa: E402
from support.rig import Rig  # noqa: E402
from support.waiting import time_limit  # noqa: E402

DEFAULT_TIME_LIMIT = 40
SLOW_FILES = "test_tree_", "test_recovery", "test_rails", "test_many_clients", "test_soak"


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests marked heavy")


def pytest_sessionstart(session):
    if session.config.option.collectonly:
        return
    if os.geteuid():
        pytest.exit("the system suite mounts file systems and loop devices: run it as root", 2)
    if not (machine.BUILD / "penstockd").exists():
        pytest.exit(f"no penstockd in {machine.BUILD}: build it, or set PENSTOCK_BUILD", 2)
    os.umask(0o022)
    keep_mounts_private()
    # Unwind as for Ctrl-C, so that the rigs are taken down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    unwanted = {"guest": not machine.IN_GUEST, "host": machine.IN_GUEST,
                "heavy": not config.getoption("--heavy"), "unsanitized": machine.is_sanitized(),
                "sees_callers": machine.IN_CONTAINER,
                "one_kernel": machine.IN_GUEST and os.uname().release.startswith("6.1.")}
    unwanted.update({stage: stage != config.option.markexpr
                     for stage in ("install", "cluster", "numa")})

    def is_unwanted(item):
        return any(unwanted.get(marker.name) for marker in item.iter_markers())

    config.hook.pytest_deselected(items=list(filter(is_unwanted, items)))
    items[:] = [item for item in items if not is_unwanted(item)]
    if hasattr(config, "workerinput"):
        # A worker takes a whole file. These wait longest, and would be left running at the end.
        items.sort(key=lambda item: not item.path.name.startswith(SLOW_FILES))


def kill_all_mounts():
    for rig in Rig.living:
        rig.kill_mounts()


@pytest.hookimpl(hookwrapper=True)
def within_time_limit(item):
    marker = item.get_closest_marker("time_limit")
    seconds = (marker.args[0] if marker else DEFAULT_TIME_LIMIT) * machine.scaled(1, 3)
    with time_limit(seconds, kill_all_mounts):
        yield


pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = within_time_limit


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections.append(("daemons", "".join(rig.logs() for rig in Rig.living)))


def encodable(value):
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: encodable(each) for key, each in value.items()}
    return type(value)(map(encodable, value)) if isinstance(value, (list, tuple)) else value


@pytest.hookimpl(hookwrapper=True)
def pytest_report_to_serializable():
    """A worker can send only UTF-8, and some tests use names that are not."""
    outcome = yield
    outcome.force_result(encodable(outcome.get_result()))


@pytest.fixture(autouse=True)
def shared_daemons_survive():
    """Blame the test that brought a shared daemon down, not the last one to use it."""
    yield
    for rig in Rig.living:
        rig.check()


@pytest.fixture(scope="session")
def new_rig():
    with Rig(os.environ.get("TMPDIR", "/var/tmp"), None) as root:
        root.admit_containers()
        # Copies, which other users can reach and which a rebuild leaves alone.
        for program in "penstock", "penstockd", "mount.penstock":
            shutil.copy(machine.BUILD / program, root.path)
        # The guest has only tmpfs, and files are to be read with direct I/O there too.
        scratch = root.file_system("ext4", size=2 * machine.GIB) if machine.IN_GUEST else root.path
        yield lambda: Rig(scratch, root.path)


def rig_fixture(scope):
    @pytest.fixture(scope=scope)
    def fixture(new_rig):
        with new_rig() as rig:
            yield rig
    return fixture


rig = rig_fixture("function")
module_rig = rig_fixture("module")
session_rig = rig_fixture("session")


@pytest.fixture(scope="session")
def drives(session_rig):
    """Eight block devices that tests only read; see support/drives.py."""
    return eight_drives(session_rig)
