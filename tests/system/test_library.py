"""libpenstock keeps the contract in its header. The cases are in support/library_cases.c."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from support.data import assert_pattern, write_pattern
from support.machine import BUILD, MIB, REPOSITORY, TRANSPORT, scaled
from support.processes import run
from support.reading import SMALL, Running, arguments, as_nobody

pytestmark = pytest.mark.one_kernel
SIZE = 6 * MIB + 123
EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(scope="module", autouse=True)
def programs(module_rig):
    for name in "libpenstock.so.0", "library_cases", "reader":
        shutil.copy(BUILD / name, module_rig.programs)


def make_tree(rig):
    tree = write_pattern(rig.path / "tree/data", SIZE).parent
    (tree / "folder").mkdir()
    (tree / "folder/link").symlink_to("../data")
    (tree / "out").symlink_to("/etc")
    return tree


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.serve(*SMALL, make_tree(module_rig))


def strings(rig, server, path, **options):
    """The source and the options."""
    source, _, words = arguments(rig, server, path, **options)
    return source, words


class Case(Running):
    """Stands connected until its first step()."""

    def __init__(self, rig, server, name, how=None, **options):
        super().__init__(rig, "library_cases", name,
                         *strings(rig, server, "/tree", transport="auto", **options),
                         server.rig.path / "tree/data", stdin=subprocess.PIPE, **how or {})
        self.await_cue(TRANSPORT)

    def await_cue(self, cue):
        assert self.read(len(cue) + 1).decode() == cue + "\n"

    def step(self, cue):
        self.process.stdin.write(b"\n")
        self.await_cue(cue)

    def passes(self):
        self.process.stdin.write(b"\n")
        assert self.finish() == (0, b"", "")


@pytest.mark.parametrize("name, options", [
    ("ranges", {}), ("ranges", {"depth": 2, "checksum": "on"}), ("many_reads", {}),
    ("descriptor", {"depth": 1}), ("misuse", {}), ("names", {}), ("fork", {}), ("signals", {})])
def test_a_case(rig, server, name, options):
    Case(rig, server, name, **options).passes()


def test_threads_share_a_file_with_no_privilege_and_the_usual_memlock_limit(rig, server):
    options, how = as_nobody(rig, server)
    Case(rig, server, "threads", how, **options).passes()


def test_a_queue_lives_on_cheaply_while_its_caller_is_away(rig, server):
    case = Case(rig, server, "absence")
    case.step("submitted")
    time.sleep(2)
    before = case.cpu_seconds()
    time.sleep(3.2)  # in all, longer than the server bears silence
    assert case.cpu_seconds() - before < scaled(0.02, 0.2)
    case.passes()
    assert "fallen silent" not in server.log()


def test_reads_outlast_a_restart_but_never_give_another_files_bytes(rig):
    tree = make_tree(rig)
    server = rig.serve(*SMALL, tree)
    case = Case(rig, server, "restart")
    with server.dead():
        case.step("submitted")
    case.step("read")
    with server.dead():
        write_pattern(tree / "other", SIZE).rename(tree / "data")
    case.passes()


@pytest.mark.parametrize("name", ["timeout", "destruction"])
def test_nothing_writes_to_a_buffer_that_has_been_given_back(rig, server, name):
    case = Case(rig, server, name, timeout=scaled(0.5, 2))
    with server.frozen():
        case.step("returned")
    time.sleep(0.2)
    case.passes()


def test_the_c_reader(rig, server):
    options, how = as_nobody(rig, server)
    result = rig.run("reader", *strings(rig, server, "/tree/data", **options), text=False, **how)
    assert (result.returncode, result.stderr) == (0, "")
    assert_pattern(result.stdout, "data", SIZE)


@pytest.mark.unsanitized  # Python cannot load a sanitized library
def test_the_python_loader_draws_what_numpy_draws_from_the_disk(rig, server):
    original = write_pattern(server.rig.path / "tree/folder/tokens", 2 * MIB)
    script = ("import sys, batch_loader, numpy_memmap\n"
              "numpy_memmap.main(sys.argv[1]); batch_loader.main(*sys.argv[2:])")
    here, there = run(
        sys.executable, "-Bc", script, original, *strings(rig, server, "/tree/folder/tokens"),
        env={**os.environ, "LD_LIBRARY_PATH": rig.programs,
             "PYTHONPATH": f"{EXAMPLES}/library:{EXAMPLES}/loaders"}).splitlines()
    assert there == here
    assert here.startswith("320 slices")


@pytest.mark.host
@pytest.mark.unsanitized
def test_a_program_builds_against_the_installed_library(rig, server):
    root = rig.directory()
    run("meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", root)
    (BUILD / "meson-logs/install-log.txt").unlink()  # it is root's, and the folder may not be
    library, header, manual, package = (next(root.rglob(name)) for name in (
        "libpenstock.so.0", "penstock.h", "libpenstock.3", "penstock.pc"))
    flags = run("pkg-config", "--cflags", "--libs", package,
                env={**os.environ, "PKG_CONFIG_SYSROOT_DIR": root}).split()
    run("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", EXAMPLES / "library/reader.c",
        *flags, "-o", root / "reader")
    run("c++", "-fsyntax-only", "-Wall", "-Werror", "-xc++", header)
    assert_pattern(run(root / "reader", *strings(rig, server, "/tree/data"), text=False,
                       env={"LD_LIBRARY_PATH": library.parent}), "data", SIZE)

    declared = set(re.findall(r"^\w.*?(penstock_\w+)\(", header.read_text(), re.M))
    exported = re.findall(r" [^A] (\S+)", run("nm", "-D", "--defined-only", library))
    assert {symbol.partition("@@PENSTOCK_")[0] for symbol in exported} == declared
    assert all("@@PENSTOCK_" in symbol for symbol in exported)
    assert not [name for name in declared if f"{name}(" not in manual.read_text()]
