#!/usr/bin/python3
"""Measures what clients cost each other, and what a container costs the server.

Every figure is a ratio: the median over runs whose two sides take turns. Run it as root, on the
host for TCP and a file in $TMPDIR, or under tests/guest/run.sh for RDMA and ext4 on NVMe.
"""
import argparse
import contextlib
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "system"))

from support.cgroups import Cgroup  # noqa: E402
from support.data import write_pattern  # noqa: E402
from support.machine import BUILD, MIB, NVME, TRANSPORT, scaled  # noqa: E402
from support.processes import run  # noqa: E402
from support.lone import lone_rig  # noqa: E402
from support.speaker import Speaker  # noqa: E402
from support.waiting import wait_for  # noqa: E402

STREAM = ["--block", MIB]
SMALL = ["--block", 4096, "--order", "random", "--direct"]


class Bench:
    def __init__(self, rig, runs, seconds, size):
        self.rig, self.runs, self.seconds = rig, runs, seconds
        self.load = rig.path / "load"
        run("cc", "-O2", "-D_GNU_SOURCE", "-o", self.load, HERE / "load.c")
        folder = rig.path
        if NVME:
            run("mkfs.ext4", "-q", "-Elazy_itable_init=0,lazy_journal_init=0", NVME[0])
            folder = rig.mount_point()
            run("mount", NVME[0], folder)
        self.file = write_pattern(folder / "file", size)
        run("sync", self.file)

    def mount(self, server, **options):
        return self.rig.mount(server, transport=TRANSPORT, cache="none", **options)

    def start(self, path, pattern, seconds=None):
        return self.rig.spawn(self.load, *pattern, "--seconds", seconds or self.seconds, path,
                              stdout=subprocess.PIPE)

    @staticmethod
    def rate(load):
        """Reads a second."""
        _, operations, seconds = map(float, load.communicate()[0].split())
        return operations / seconds

    def measure(self, path, pattern):
        return self.rate(self.start(path, pattern))

    def compare(self, title, plain, burdened):
        """Both are functions that give a rate."""
        plain(), burdened()
        pairs = [[side() for side in (plain, burdened)[::order]][::order]
                 for order in ([1, -1] * self.runs)[:self.runs]]
        rates = [statistics.median(side) for side in zip(*pairs)]
        show(title, [second / first for first, second in pairs],
             f"{rates[1]:.0f} against {rates[0]:.0f} reads/s")


def show(title, ratios, remark):
    print(f"{title:52}{statistics.median(ratios):6.2f}  "
          f"({min(ratios):.2f} to {max(ratios):.2f})  {remark}", flush=True)


def shares(bench):
    for title, memory, depths in [("4 equal mounts", "128M", [64] * 4),
                                  ("4 equal mounts, 16M", "16M", [64] * 4),
                                  ("depths 16 to 128, 16M", "16M", [16, 32, 64, 128])]:
        server = bench.rig.serve(bench.file, "--workers", 1, "--memory", memory)
        mounts = [bench.mount(server, depth=depth, threads=1) for depth in depths]
        runs = [list(map(bench.rate, [bench.start(mount / "file", STREAM) for mount in mounts]))
                for _ in range(bench.runs + 1)][1:]
        show(f"{title}: least share / equal share",
             [min(rates) / statistics.mean(rates) for rates in runs],
             f"greatest {statistics.median(max(r) / statistics.mean(r) for r in runs):.2f}")
        for mount in mounts:
            mount.unmount()


def stuck(bench):
    server = bench.rig.serve(bench.file)
    path = bench.mount(server) / "file"

    def beside(*speakers):
        with contextlib.ExitStack() as stack:
            for speaker in speakers:
                stack.enter_context(speaker)
            return bench.measure(path, STREAM)

    def deaf():
        speaker = Speaker(server).log_in().open("file")
        speaker.ask(range(120))
        return speaker

    bench.compare("a stream beside a client that stops reading", beside, lambda: beside(deaf()))
    bench.compare("a stream beside 100 unfinished handshakes", beside,
                  lambda: beside(*(Speaker(server) for _ in range(100))))


def small(bench):
    """A read that queued behind the deep client would take as long as that client's whole queue."""
    server = bench.rig.serve(bench.file, "--workers", 1)
    deep, shallow = bench.mount(server, threads=1), bench.mount(server, threads=1)
    runs = []
    for _ in range(bench.runs):
        alone = bench.measure(shallow / "file", SMALL)
        stream = bench.start(deep / "file", ["--block", 64 * MIB, "--direct"], 60)
        wait_for(lambda: deep.stats()["in_flight"] > 32, "a deep queue")
        beside = bench.rate(bench.start(shallow / "file", SMALL, scaled(0.2, 1)))
        runs.append([1000 / rate for rate in (alone, beside, bench.rate(stream))])
    alone, beside, queue = map(statistics.median, zip(*runs))
    show("a 4 KiB read / another client's queue of 64 MiB", [each[1] / each[2] for each in runs],
         f"{beside:.2f} ms against {queue:.1f} ms; {alone:.2f} ms alone")


def raid(bench):
    """On simulated drives of 105 MB/s each. A run is as long as the server's search for a depth."""
    rig, array = bench.rig, BUILD / "tests/bench/array"
    run("ninja", "-C", BUILD, "tests/bench/array")
    for drives in 8, 1:
        (file := rig.unique_path("array")).touch()
        rig.spawn(array, drives, rig.mount_point(file))
        wait_for(lambda: file.stat().st_size, "the array")
        server = rig.serve(f"file={file}", "--workers", 1)
        deep, shallow = (bench.mount(server, threads=1, depth=64) / "file" for _ in range(2))
        alone, runs = bench.rate(bench.start(deep, STREAM, 3)), []
        for _ in range(bench.runs):
            loads = bench.start(deep, STREAM, 5), bench.start(shallow, SMALL, 5)
            runs.append(list(map(bench.rate, loads)))
        stream, reads = map(statistics.median, zip(*runs))
        show(f"RAID of {drives}: a stream beside 4 KiB reads / alone", [r[0] / alone for r in runs],
             f"{stream:.0f} against {alone:.0f} MiB/s; 4 KiB in {1000 / reads:.1f} ms")


def weight(bench):
    """A loop device does all its work on kernel threads, so it has the most to lose."""
    exports = bench.file, f"loop={bench.rig.loop(bench.file, 512, '--direct-io=on')}"
    outside, inside = [bench.mount(bench.rig.serve(*exports, prepare=prepare))
                       for prepare in (None, Cgroup(bench.rig, weight=10000).enter)]
    for name in "file", "loop":
        for title, pattern in ("a stream", STREAM), ("16 x 4 KiB", [*SMALL, "--readers", 16]):
            bench.compare(f"cpu.weight 10000 / none: {title} of a {name}",
                          lambda: bench.measure(outside / name, pattern),
                          lambda: bench.measure(inside / name, pattern))


ROWS = {row.__name__: row for row in (shares, stuck, small, raid, weight)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", choices=ROWS, action="append", help="repeatable (all)")
    parser.add_argument("--runs", type=int, default=7, help="of each side (7)")
    parser.add_argument("--seconds", type=float, default=scaled(0.4, 1.5), help="of a run at most")
    parser.add_argument("--size", type=int, default=scaled(1024, 200), metavar="MIB",
                        help="of the data; 128 or more")
    arguments = parser.parse_args()
    with lone_rig() as rig:
        bench = Bench(rig, arguments.runs, arguments.seconds, arguments.size * MIB)
        for name in arguments.row or ROWS:
            ROWS[name](bench)


if __name__ == "__main__":
    main()
