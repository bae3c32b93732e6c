"""penstock stats: that the figures are true, who may see them, and the forms that they take."""

import errno
import fcntl
import json
import os
import pty
import re
import struct
import termios
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support.checks import assert_refused, fails_with
from support.configs import serve_config
from support.daemons import Daemon, free_port
from support.data import SECTOR, open_raw, read_at, read_range, sparse_file, write_pattern
from support.machine import ADDRESS, IN_GUEST, KIB, MIB, PATIENCE, REPOSITORY, TRANSPORT, scaled
from support.processes import acting_as, run
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel

SIZE = 2 * MIB
ODD_NAME = os.fsdecode(b'a"b\\c\n\x1b[2J\xff\xc2\x9b\xc3\xa9')
ODD_NAME_SHOWN = r'a"b\x5cc\x0a\x1b[2J\xff\xc2\x9b' + "é"
ALERTS = REPOSITORY / "examples/prometheus/alerts.yml"
# For what is slow in the guest, and does not depend on the transport.
heavy_in_guest = pytest.mark.heavy if IN_GUEST else lambda test: test


@pytest.fixture(scope="module")
def exports(module_rig):
    tree = module_rig.directory()
    write_pattern(tree / "small", 5 * KIB)
    write_pattern(tree / ODD_NAME, 3 * KIB)
    image = write_pattern(module_rig.path / "image", SIZE)
    return image, f"tree={tree}", f"{ODD_NAME}={image}"


@pytest.fixture(scope="module")
def server(module_rig, exports):
    return module_rig.serve(*exports, "--memory", "8M")


def server_stats(rig, server, **options):
    result = rig.run("penstock", "stats", *rig.client_arguments(server, **options), "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def by(key, rows, field="bytes"):
    return {row[key]: row[field] for row in rows}


def waits(row):
    return {cause: row[f"{cause}_wait_nanoseconds"] / 1e9
            for cause in ("drive", "network", "reader")}


def read_pieces(path, count):
    with open_raw(path, direct=True) as file:
        for index in range(count):
            read_at(file, 4 * KIB, index * 64 * KIB)


@pytest.mark.sees_callers
def test_both_ends_count_every_read(rig, exports):
    server = rig.serve(*exports, "--workers", 2, "--memory", "8M")
    mount = rig.mount(server, threads=2, depth=4)
    reader = threading.Thread(target=read_pieces, args=(mount / "image", 10))
    reader.start()
    reader.join()
    read_pieces(mount / ODD_NAME, 3)
    (mount / "tree/small").read_bytes()
    expected, total = {"image": 40 * KIB, ODD_NAME_SHOWN: 12 * KIB, "tree": 5 * KIB}, 57 * KIB

    ours, theirs = mount.stats(), server_stats(rig, server)
    for stats in ours, theirs:
        assert by("name", stats["exports"]) == expected
        assert by("address", stats["rails"]) == {ADDRESS: total}
        served, latency = stats["served"], stats["served"]["latency_nanoseconds"]
        assert (served["reads"], served["bytes"], served["errors"]) == (14, total, 0)
        assert sum(count for _, count in latency["buckets"]) == 14
        assert 0 < latency["p50"] <= latency["p99"] < stats["uptime_nanoseconds"]
        assert waits(served)["drive"] > 0
        assert stats["in_flight"] == 0
    assert by("address", theirs["clients"], "transport") == {ADDRESS: TRANSPORT}
    assert by("path", ours["files"]) == {"image": 40 * KIB, ODD_NAME_SHOWN: 12 * KIB,
                                         "tree/small": 5 * KIB}
    assert by("pid", ours["processes"])[os.getpid()] == 17 * KIB
    assert by("name", ours["processes"])["(ended)"] == 40 * KIB
    assert ours["rails_fallen_back"] == (TRANSPORT == "tcp")


@pytest.mark.host
def test_a_slow_network_is_blamed(rig, exports):
    proxy = rig.proxy()
    rig.serve(exports[0], behind=proxy)
    mount = rig.mount(proxy)
    proxy.to_client.delay = 0.1
    read_pieces(mount / "image", 3)
    stats = mount.stats()
    for row in stats["served"], *stats["exports"], *stats["rails"]:
        assert waits(row)["network"] >= 0.3 and waits(row)["reader"] == 0
        assert row["latency_nanoseconds"]["p50"] > 0.08e9
    assert stats["rails_fallen_back"] == 0, "TCP was asked for"


@pytest.mark.host
def test_a_server_blames_a_client_that_takes_nothing(rig):
    server = rig.serve(sparse_file(rig.path / "holes", 64 * MIB))
    mount = rig.mount(server, threads=1, readahead=0)
    with open_raw(mount / "holes", direct=True) as file:
        with server.frozen():
            readers = [rig.fork(lambda at: len(read_at(file, 4 * MIB, at)), index * 4 * MIB)
                       for index in range(8)]
            wait_for(lambda: mount.stats()["in_flight"] == 32, "a deep queue")
            mount.freeze()
        time.sleep(0.4)
        mount.thaw()
        assert [reader.result() for reader in readers] == [4 * MIB] * 8
    assert waits(server_stats(rig, server)["served"])["network"] > 16 * 0.2


@pytest.mark.guest
def test_a_slow_drive_is_blamed_and_a_dead_one_counted(rig, exports):
    name, sectors = rig.path.name, SIZE // SECTOR
    run("dmsetup", "create", name, "--uuid", name, input=(
        f"0 {sectors} delay {rig.loop(exports[0])} 0 200\n{sectors} {sectors} error".encode()))
    rig.defer(run, "dmsetup", "remove", "--retry", name)
    server = rig.serve(f"slow={os.path.realpath(f'/dev/mapper/{name}')}", "--memory", "4M")
    mount = rig.mount(server, depth=4)
    read_pieces(mount / "slow", 2)
    with fails_with(errno.EIO):
        read_range(mount / "slow", 4 * KIB, SIZE, direct=True)
    for stats in mount.stats(), server_stats(rig, server):
        for row in stats["served"], *stats["exports"], *stats["rails"]:
            assert waits(row)["drive"] > max(0.38, waits(row)["network"])
            assert row["errors"] == 1


@pytest.mark.host
def test_an_export_that_is_away_counts_errors(rig, exports):
    server = serve_config(rig, {"here": exports[0], "away": rig.path / "away"})
    assert rig.run("penstock", "cat", *rig.client_arguments(server, "/away")).returncode == 1
    errors = by("name", server_stats(rig, server)["exports"], "errors")
    assert errors["away"] > errors["here"] == 0


@heavy_in_guest
def test_a_slow_reader_is_blamed_and_what_it_leaves_is_waste(rig, server):
    mount = rig.mount(server, cache="none", depth=8)
    with open_raw(mount / "image") as file:
        for _ in range(4):
            file.read(64 * KIB)
        wait_for(lambda: not mount.stats()["in_flight"], "read-ahead to land")
        time.sleep(0.2)
        for _ in range(4):
            file.read(64 * KIB)
    stats = wait_for(lambda: (now := mount.stats())["counters"]["read_ahead_wasted_bytes"] and now,
                     "the file to be closed")
    assert waits(stats["served"])["reader"] >= 0.2
    assert waits(stats["exports"][0]) == waits(stats["served"])
    assert stats["counters"]["read_ahead_hits"] > 0


def read_by_root_and_a_user(rig, server):
    mount = rig.mount(server, "/tree", depth=4)
    (mount / ODD_NAME).read_bytes()
    with acting_as(4242, 4242):
        (mount / "small").read_bytes()
    assert by("path", mount.stats()["files"]) == {"small": 5 * KIB, ODD_NAME_SHOWN: 3 * KIB}
    return mount


@heavy_in_guest
def test_a_user_sees_no_other_users_processes_and_files(rig, server):
    other = rig.stats(read_by_root_and_a_user(rig, server).path, user=4243)
    assert (other["files"], other["processes"], other["served"]["bytes"]) == ([], [], 8 * KIB)


@heavy_in_guest
@pytest.mark.sees_callers
def test_a_user_sees_their_own_processes_and_files(rig, server):
    own = rig.stats(read_by_root_and_a_user(rig, server).path, user=4242)
    assert by("path", own["files"]) == {"small": 5 * KIB}
    assert by("uid", own["processes"]) == {4242: 5 * KIB}


@heavy_in_guest
def test_an_exports_key_learns_nothing_of_the_rest(rig, exports):
    team = rig.new_key()
    server = serve_config(rig, {"ours": (exports[0], team), "theirs": exports[0]}, "--memory", "8M")
    mount = rig.mount(server, depth=4)
    read_pieces(mount / "ours", 1)
    before = server_stats(rig, server, key=team)
    read_pieces(mount / "theirs", 2)
    after = server_stats(rig, server, key=team)
    assert {**after, "uptime_nanoseconds": 0} == {**before, "uptime_nanoseconds": 0}
    assert by("name", after["exports"]) == {"ours": 4 * KIB}
    assert (after["served"]["bytes"], after["clients"]) == (4 * KIB, [])
    assert "connections" not in after

    result = rig.run("penstock", "bench", *rig.client_arguments(server, "/ours", key=team, depth=1),
                     "--seconds", 0.02, "--json")
    assert json.loads(result.stdout)["steps"][0]["cpu_ms_per_gib"]["server"] is None


def read_for_ever(path):
    def read():
        while True:
            read_pieces(path, 1)
            time.sleep(0.01)

    Path("/proc/self/comm").write_bytes(b"\x1b[2Jloader")
    thread = threading.Thread(target=read)
    thread.start()
    thread.join()


@pytest.fixture(scope="module")
def busy_mount(module_rig, server):
    mount = module_rig.mount(server, depth=4)
    mount.reader = module_rig.fork(read_for_ever, mount / ODD_NAME)
    wait_for(lambda: mount.stats()["processes"], "the first read")
    return mount


@heavy_in_guest
@pytest.mark.sees_callers
@pytest.mark.alone
def test_the_table_shows_rates_and_no_escapes(rig, server, busy_mount):
    def table(*target):
        result = rig.run("penstock", "stats", *target, "--interval", 0.3)
        assert result.returncode == 0, result.stderr
        assert all(line.isprintable() for line in result.stdout.split("\n"))
        return result.stdout

    ours, theirs = table(busy_mount.path), table(*rig.client_arguments(server))
    for text, name in [(ours, ODD_NAME_SHOWN), (ours, f"{ADDRESS} ({TRANSPORT})"),
                       (ours, rf"\x1b[2Jloader [{busy_mount.reader.pid}]"),
                       (theirs, ODD_NAME_SHOWN), (theirs, f"{ADDRESS} ({TRANSPORT})")]:
        line = rf"^ *([\d.]+)Ki +(\d+) .*  {re.escape(name)}$"
        rate, reads = re.search(line, text, re.M).groups()
        assert 0 < int(reads) <= 110 and float(rate) == pytest.approx(4 * int(reads), abs=3)


@heavy_in_guest
def test_watch_repaints_within_the_terminal(rig, busy_mount):
    ours, terminal = pty.openpty()
    rig.defer(os.close, ours)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 12, 80, 0, 0))
    watch = rig.adopt(rig.popen("penstock", "stats", busy_mount.path, "--watch", "--interval", 0.05,
                                stdout=terminal))
    os.close(terminal)
    shown = b""
    while shown.count(b"\x1b[H") < 3:
        shown += os.read(ours, 65536)
    watch.terminate()
    assert watch.wait(PATIENCE) == 0
    for frame in shown.split(b"\x1b[H")[1:3]:
        assert frame.count(b"\n") == 11 and b"latency p50" in frame
        assert frame.endswith(b"\x1b[?7h\x1b[J") and b"\x1b[2J" not in frame


class Exporter(Daemon):
    def __init__(self, rig, *target):
        self.address = f"127.0.0.1:{free_port()}"
        super().__init__(rig, ["penstock", "stats", *target, "--listen", self.address])
        rig.defer(self.close)
        self.launch(lambda: "listening on" in self.log())

    def get(self, path="/metrics"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address}{path}", timeout=PATIENCE) as response:
            return response.read().decode()

    def series(self):
        return {name: float(value) for name, value in
                (line.rsplit(" ", 1) for line in self.get().splitlines() if line[0] != "#")}


@heavy_in_guest
def test_prometheus_gets_the_same_figures(rig, exports):
    server = rig.serve(*exports, "--memory", "8M")
    mount = rig.mount(server, depth=4, timeout=1)
    ours = Exporter(rig, mount.path)
    theirs = Exporter(rig, *rig.client_arguments(server, timeout=scaled(0.5, 3)))
    read_pieces(mount / ODD_NAME, 3)
    label = '{export="%s"}' % ODD_NAME_SHOWN.replace("\\", "\\\\").replace('"', '\\"')
    names = set()
    for role, exporter in ("mount", ours), ("server", theirs):
        series = exporter.series()
        assert series[f"penstock_{role}_export_bytes_total{label}"] == 12 * KIB
        assert series[f"penstock_{role}_read_bytes_total"] == 12 * KIB
        assert series[f'penstock_{role}_served_latency_seconds_bucket{{le="+Inf"}}'] == 3
        assert not re.search("process=|file=", "".join(series))
        names.update(name.partition("{")[0] for name in series)
        if not IN_GUEST:
            run("promtool", "check", "metrics", input=exporter.get().encode())
    assert set(re.findall(r"penstock_\w+", ALERTS.read_text())) <= names
    with pytest.raises(urllib.error.HTTPError, match="404"):
        ours.get("/")

    with open_raw(mount / "image", direct=True) as file, server.dead():
        with fails_with(errno.EIO):
            read_at(file, 4 * KIB)
        series = ours.series()
        assert series["penstock_mount_rails_down"] == 1
        assert series["penstock_mount_timeouts_total"] >= 1
        assert theirs.series() == {"penstock_up": 0}
    assert theirs.series()["penstock_server_served_errors_total"] == 0
    mount.unmount()
    assert ours.series() == {"penstock_up": 0}
    assert "not a Penstock mount" in ours.log()


@pytest.mark.host
def test_the_alert_rules():
    run("promtool", "test", "rules", Path(__file__).parent / "fixtures/alerts_test.yml")


@pytest.mark.host
def test_bad_input(rig, server):
    def stats(*arguments):
        return rig.run("penstock", "stats", *arguments)

    assert_refused(stats(rig.path, "--json", "--watch"), 2, "only one")
    assert_refused(stats(rig.path, "--interval", 0), 2, "interval")
    assert_refused(stats(rig.path, "--listen", "127.0.0.1"), 2, "port")
    assert_refused(stats(rig.path, "--listen", f"{ADDRESS}:{server.port}"), 1, "in use")
    assert_refused(stats(rig.path, "--watch"), 1, "not a Penstock mount")
    assert_refused(stats(*rig.client_arguments(server, key=rig.new_key())), 1, "refused our key")
