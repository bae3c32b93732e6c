"""penstock check names the stage that a test has really slowed down or broken."""

import contextlib
import hmac
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support.cgroups import Throttle
from support.checks import assert_refused
from support.data import pattern, sparse_file, write_pattern
from support.machine import ADDRESS, ADDRESSES, GIB, MIB, PATIENCE, TRANSPORT, scaled
from support.mapper import MappedDrive
from support.network import Network
from support.proxy import Proxy
from support.reading import SMALL, Running, arguments, as_nobody
from support.waiting import wait_for
from support.wire import Peer

pytestmark = pytest.mark.one_kernel
STATUSES = {"pass": 0, "failed": 1, "short": 3, "wrong": 4}
STAGES = "bytes", "link", "drives", "library", "mount"
CAN_MEASURE = 8
CABLE_MEGABITS = 400
MARKER_AT = MIB + 1024
MARKER = pattern("image", 16, MARKER_AT)
WAYS = "library over TCP", "mount, buffered", "mount, direct", "mount, mapped"
# The marker then passes once with checksums, once for each way, and from then on under load.
ONCE_EACH = {"checksum": "off", "readahead": 0, "cache": "none"}
UNDER_LOAD = 2 + len(WAYS)


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", 2 * MIB)


@pytest.fixture(scope="module")
def server(module_rig, image):
    return module_rig.serve(*SMALL, image, write_pattern(module_rig.path / "tiny", 100))


def command(rig, server, path="/", *flags, seconds=0.02, **options):
    options.setdefault("depth", 4)
    return ("penstock", "check", *arguments(rig, server, path, **options), "--seconds", seconds,
            *flags)


def check(rig, *words, how=None, **options):
    """The report. Its verdict must be the exit status, and nothing may be left behind."""
    scratch = rig.directory(user=(how or {}).get("user", 0))
    result = rig.run(*command(rig, *words, **options), "--json", timeout=3 * PATIENCE,
                     **{"env": {"TMPDIR": str(scratch)}, **(how or {})})
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    print(json.dumps({**report, "doctor": None}, indent=1))
    assert result.returncode == STATUSES[report["verdict"]]
    assert not any(scratch.iterdir())
    return report


def verdict(report):
    return report["verdict"], report["stage"]


def grades(report):
    return [report["stages"][stage]["grade"] for stage in STAGES]


def is_measured(report, stage):
    return (report["stages"][stage]["gib_per_second"] or 0) > 0


def assert_digests_hold(report, directory):
    for source in report["sources"]:
        printed = subprocess.run(["bash", "-c", source["command"]], cwd=directory, check=True,
                                 stdout=subprocess.PIPE, text=True).stdout
        assert printed == f"{source['sha256']}  -\n"


def proxied(rig, image):
    proxy = rig.proxy()
    rig.serve(*SMALL, image, behind=proxy)
    return proxy


def at_pass(proxy, wanted, act):
    """Call this as the marker is about to pass for the `wanted`th time."""
    passes, tail = 0, b""

    def observe(piece):
        nonlocal passes, tail
        if MARKER in tail + piece:
            passes += 1
            if passes == wanted:
                act()
        tail = (tail + piece)[1 - len(MARKER):]
    proxy.to_client.observe = observe


# What is read

@pytest.mark.over_rdma
def test_drives_are_read_in_every_way_and_the_commands_give_the_digests(rig, drives):
    chosen = drives[0], drives[-1]
    server = rig.serve(*SMALL, *(drive.path for drive in chosen))
    report = check(rig, server, transport="auto")
    assert {(source["path"], source["size"]) for source in report["sources"]} == {
        (drive.name, drive.size) for drive in chosen}
    assert all(source["gib_per_second"] > 0 for source in report["sources"])
    assert_digests_hold(report, chosen[0].path.parent)

    assert grades(report)[:2] == ["pass", "not judged"]
    assert all(is_measured(report, stage) for stage in STAGES[1:])
    ways = [note for note in report["stages"]["bytes"]["notes"] if note.startswith("by ")]
    assert len(ways) == scaled(4, 5)
    for stage in "library", "mount":
        assert f"transport={TRANSPORT}" in report["setup"][stage]
    assert os.uname().release in report["setup"]["client"]
    assert any("is accepted" in line for line in report["doctor"])


@pytest.mark.host
def test_a_folder_gives_its_largest_file_and_names_stay_text(rig):
    tree = rig.directory() / "tree"
    names = "a/b/it's $(touch x) `touch x`", os.fsdecode(b"c'\n\x1b[2J\\n\xff;touch x"), "zeros"
    write_pattern(tree / names[0], 9 * MIB + 1)
    write_pattern(tree / "a/smaller", 2 * MIB)
    write_pattern(tree / names[1], MIB)
    sparse_file(tree / names[2], 5 * GIB)
    (tree / "link").symlink_to("/etc/passwd")
    saved = rig.path / "report"
    saved.write_text("earlier")
    result = rig.run(*command(rig, rig.serve(*SMALL, tree), "/tree", "--json", "--output", saved))
    report = json.loads(saved.read_text())

    assert [source["path"] for source in report["sources"]] == [
        f"tree/{names[0]}", r"tree/c'\x0a\x1b[2J\x5cn\xff;touch x", "tree/zeros"]
    assert ["only zeros" in str(source["notes"]) for source in report["sources"]] == [
        False, False, True]
    assert_digests_hold(report, tree.parent)
    assert os.listdir(tree.parent) == ["tree"]
    assert all(line.isprintable() for line in result.stdout.split("\n"))
    for text in report["summary"], *(source["command"] for source in report["sources"]):
        assert f"{text}\n" in result.stdout
    assert re.findall(r"^(\w+) +(?:pass|short|not judged) ", result.stdout, re.M) == list(STAGES)


# Each verdict

def check_over_a_slow_cable(rig, image, nominal, seconds):
    network = Network(rig)
    with network.cables[0].slowed(CABLE_MEGABITS * 10**6 // 8, 8 * MIB):
        # Without read-ahead, since so short a run would end with much of it unread.
        return check(rig, network.serve(*SMALL, image), "/", "--link-speed", nominal,
                     seconds=seconds, readahead=0, depth=2, how={"prefix": network.client.prefix})


@pytest.mark.alone
@pytest.mark.heavy
@pytest.mark.host
def test_all_passes_where_the_cable_is_the_limit(rig, image):
    report = check_over_a_slow_cable(rig, image, CABLE_MEGABITS // 2, 0.25)
    assert verdict(report) == ("pass", None) and grades(report) == ["pass"] * len(STAGES)


def test_a_link_below_its_nominal_speed_is_named(rig, image):
    report = check_over_a_slow_cable(rig, image, 2 * CABLE_MEGABITS, 0.02)
    assert verdict(report) == ("short", "link")
    assert scaled("iperf3", "ib_write_bw") in report["next"]


@pytest.mark.alone
def test_a_throttled_drive_is_named(rig, image):
    slow = rig.loop(write_pattern(rig.path / "slow", MIB))
    throttle = Throttle(rig, slow, scaled(32, 4) * MIB)
    server = rig.serve(*SMALL, image, f"slow={slow}", prepare=throttle.enter)
    report = check(rig, server, seconds=scaled(0.15, 1), depth=2)
    assert verdict(report) == ("short", "drives")
    assert ["far slower" in str(source["notes"]) for source in report["sources"]] == [False, True]


@pytest.mark.alone
@pytest.mark.heavy
@pytest.mark.host
def test_a_path_that_is_slow_only_for_real_data_blames_the_library(rig, image):
    proxy = proxied(rig, image)
    markers = MARKER, pattern("image", 16)
    proxy.to_client.observe = lambda piece: time.sleep(0.02 * sum(map(piece.count, markers)))
    assert verdict(check(rig, proxy, seconds=0.05, depth=2)) == ("short", "library")


@pytest.mark.alone
@pytest.mark.heavy
@pytest.mark.host
def test_a_mount_that_waits_for_each_read_falls_short(rig, image):
    def lengthen():
        proxy.to_server.delay = 0.04

    proxy = rig.proxy()
    rig.serve(image, behind=proxy)
    at_pass(proxy, UNDER_LOAD, lengthen)
    # With one core there are two readers.
    one_core = {"prefix": ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]}
    assert grades(check(rig, proxy, depth=8, how=one_core, **ONCE_EACH))[-1] == "short"


@pytest.mark.host
@pytest.mark.parametrize("number", [1, UNDER_LOAD])
def test_damage_that_a_checksum_repairs_is_still_wrong(rig, image, number):
    proxy = proxied(rig, image)
    at_pass(proxy, number, lambda: proxy.to_client.flip(MARKER))
    report = check(rig, proxy, seconds=0.05, **ONCE_EACH)
    assert verdict(report) == ("wrong", "bytes") and "checksum: 1" in report["summary"]


@pytest.mark.host
@pytest.mark.parametrize("way", WAYS)
def test_damage_in_any_one_way_is_found(rig, image, way):
    proxy = proxied(rig, image)
    at_pass(proxy, 2 + WAYS.index(way), lambda: proxy.to_client.flip(MARKER))
    report = check(rig, proxy, **ONCE_EACH)
    assert verdict(report) == ("wrong", "bytes")
    assert f"image differs at byte {MARKER_AT + 15} when read by the {way}" in report["summary"]


@pytest.mark.host
def test_a_file_that_is_being_written_is_not_wrong(rig):
    image = write_pattern(rig.path / "image", 2 * MIB)
    proxy = proxied(rig, image)
    at_pass(proxy, 1, lambda: write_pattern(image, 512, label="other"))
    report = check(rig, proxy)
    assert grades(report)[0] == "not measured" and report["verdict"] in ("pass", "short")
    assert "being written" in str(report["sources"][0]["notes"])


@pytest.mark.guest
def test_a_bad_sector_fails_the_check(rig):
    drive = MappedDrive(rig, "drive", 2 * MIB)
    with drive.with_bad_sector(MIB):
        report = check(rig, rig.serve(*SMALL, drive.export))
    assert verdict(report) == ("failed", "bytes") and "drive" in report["summary"]
    assert is_measured(report, "link")


# What cannot be measured

class OlderServer(Proxy):
    """Has its own handshake with each end, in which one capability gets lost."""

    def _join(self, client):
        server = socket.create_connection((self.server.address, self.server.port))
        self._sockets += client, server
        near, far = Peer(client), Peer(server)
        with contextlib.suppress(TypeError):  # a dial that was given up
            hello = asked = near.receive()[0]
            if len(hello) > 62:
                asked = hello[:62] + struct.pack("<I", hello[62] & ~CAN_MEASURE | 1 << 31)
            far.send(asked)
            challenge = far.receive()[0]
            assert far.prove(self.key, asked + challenge)
            near.send(challenge)
            near.receive()[0]
            near.send(bytes(2) + hmac.digest(bytes.fromhex(self.key.read_text()),
                                             b"penstock server\0" + hello + challenge, "sha256"))
            self.to_server.carry(client, server)
            self.to_client.carry(server, client)


@pytest.mark.host
def test_an_older_server_leaves_link_and_drives_unmeasured(rig, image):
    older = OlderServer(ADDRESS)
    rig.defer(older.close)
    rig.serve(*SMALL, image, behind=older)
    report = check(rig, older)
    assert grades(report)[:4] == ["pass", "not measured", "not measured", "not judged"]
    assert "too old" in report["stages"]["link"]["detail"] and is_measured(report, "mount")


@pytest.mark.host
def test_without_fuse_the_mount_is_not_measured(rig, server):
    prefix = "unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/fuse && exec "$@"', "sh"
    report = check(rig, server, how={"prefix": prefix})
    assert (grades(report)[0], grades(report)[-1]) == ("pass", "not measured")
    assert "/dev/fuse" in report["stages"]["mount"]["detail"]


@pytest.mark.guest
def test_a_user_with_the_usual_memlock_limit_gets_every_stage(rig, server):
    options, how = as_nobody(rig, server)
    report = check(rig, server, how=how, depth=None, **options)
    assert grades(report)[0] == "pass" and all(is_measured(report, each) for each in STAGES[1:])


@pytest.mark.host
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_neither_mount_nor_process(rig, server, number):
    scratch = rig.directory()
    running = Running(rig, *command(rig, server, seconds=600), env={"TMPDIR": str(scratch)})
    wait_for(lambda: running.threads("bench"), "the load")
    child, = running.proc(f"task/{running.pid}/children").read_text().split()
    running.signal(number)
    assert running.finish()[:2] == (-number, b"")
    assert not any(scratch.iterdir()) and str(scratch) not in Path("/proc/self/mounts").read_text()

    def has_ended():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return "zombie" in Path(f"/proc/{child}/status").read_text()
        return True
    wait_for(has_ended, "the mount's process to end")


@pytest.mark.host
def test_a_check_that_fails_early_leaves_the_last_report(rig, server):
    saved = rig.path / "report"
    saved.write_text("earlier")
    assert_refused(rig.run(*command(rig, server, "/absent", "--output", saved)), 1, "absent")
    assert saved.read_text() == "earlier"


@pytest.mark.host
@pytest.mark.parametrize("path, flags, status, complaint", [
    ("/tiny", [], 1, "1 MiB or more"), ("/absent", [], 1, "absent"),
    ("/", ["--output", "/absent/report"], 1, "cannot write /absent/report"),
    ("/", ["--seconds", 0], 2, "seconds"), ("/", ["--link-speed", "fast"], 2, "link-speed"),
    ("/", [f"{ADDRESSES[1]}:/"], 2, "different hosts")])
def test_bad_input(rig, server, path, flags, status, complaint):
    assert_refused(rig.run(*command(rig, server, path, *flags)), status, complaint)
