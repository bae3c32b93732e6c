#!/usr/bin/python3
"""Measures what each end costs by itself, beside the least that its job could cost.

  server  penstockd with no wire, beside bare io_uring loops: random direct reads of 1 MiB
  client  the mount with no wire, beside a bare libfuse file system that replies from memory
  cache   the same two, for files that go through the page cache
  locks   how often, and for how long, that mount takes its mount-wide locks for each MiB
  rdma    system calls, work requests and wake-ups of a stream, counted in the QEMU guest

Runs are interleaved, and figures are medians. It needs root.
"""
import argparse
import contextlib
import os
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Callable, Optional

import data
from machine import Failure, Session, drop_caches, run, set_read_ahead, started, wait_for
from report import figure
from run import ENDINGS, HERE, ROOT, positive, unwind
from workloads import Sample

MOUNT_READ_AHEAD = 256  # KiB: what a mount asks of the kernel


@dataclass
class Line:
    title: str
    measure: Callable  # gives a Sample
    beside: Optional["Line"] = None
    goal: str = ""
    costs: list = field(default_factory=list)
    speeds: list = field(default_factory=list)


def summary(figures):
    middle = statistics.median(figures)
    return f"{figure(middle)} ±{(max(figures) - min(figures)) / 2 / middle:4.0%}"


def ratio(figures, others):
    return statistics.median(figures) / statistics.median(others)


def compare(heading, lines, runs):
    for number in range(runs):
        for turn in range(len(lines)):
            line = lines[(number + turn) % len(lines)]
            sample = line.measure()
            line.costs.append(sample.daemon_cpu * 1e6 * data.MIB / sample.bytes)
            line.speeds.append(sample.bytes / sample.seconds / 1e9)
    print(f"\n{heading:44} {'CPU us/MiB':>11} {'GB/s':>11}  beside    CPU  speed")
    for number, line in enumerate(lines, 1):
        verdict = line.beside and (
            f"line {lines.index(line.beside) + 1} {ratio(line.costs, line.beside.costs):5.2f}x "
            f"{ratio(line.speeds, line.beside.speeds):5.2f}x  {line.goal and 'goal: '}{line.goal}")
        print(f"{number} {line.title:42} {summary(line.costs):>11} {summary(line.speeds):>11}  "
              f"{verdict or ''}".rstrip(), flush=True)


def server_path(arguments, scratch, key):
    # On one core the server never spins, as it would not with drives that kept it busy.
    one_core = "taskset", "--cpu-list", max(os.sched_getaffinity(0))

    def metered(*command):
        size, seconds, cpu = run(*command).split()
        return Sample(float(seconds), int(size), daemon_cpu=float(cpu))

    def ring(operation, pages):
        return partial(metered, *one_core, arguments.programs / "bare-ring", operation, pages,
                       arguments.seconds, served.drive)

    def server(clients, exports, cores=one_core):
        return partial(
            metered, *cores, "env", f"PENSTOCK_BENCH_CLIENTS={clients}",
            f"PENSTOCK_BENCH_EXPORTS={exports}", f"PENSTOCK_BENCH_SECONDS={arguments.seconds}",
            arguments.programs / "wireless-penstockd", "--transport", "rdma", "--listen",
            "127.0.0.1", "--workers", 1, "--key", key,
            *(f"{number}={served.drive}" for number in range(exports)))

    with data.in_folder(arguments.disk, arguments.size * data.MIB, {"large"},
                        None, arguments.keep) as served:
        published = Line("READ_FIXED, 4 KiB pages (published design)", ring("fixed", "small"))
        ours = Line("penstockd", server(1, 1), published, "CPU 0.5x")
        compare("The server's path, 32 reads for each client", [
            published,
            Line("READ, 4 KiB pages", ring("plain", "small"), published),
            Line("READ_FIXED, huge pages", ring("fixed", "huge"), published),
            ours,
            Line("penstockd, free to spin while it waits", server(1, 1, ()), published),
            Line("penstockd, 100 clients", server(100, 1), ours, "flat"),
            Line("penstockd, 64 exports", server(1, 64), ours, "flat"),
            Line("penstockd, 100 clients, 64 exports", server(100, 64), ours, "flat"),
        ], arguments.runs)


def bare_fuse(arguments, session, threads=1):
    session.fuse(arguments.programs / "bare-fuse", threads, session.mountpoint)
    set_read_ahead(session.mountpoint.stat().st_dev, MOUNT_READ_AHEAD)
    return session


def wireless(arguments, session, *options, delay=0, program="wireless-penstock"):
    """A mount whose server answers after `delay` microseconds."""
    reach = f"key={os.environ['PENSTOCK_BENCH_KEY']}", "transport=rdma"
    session.fuse("env", f"PENSTOCK_BENCH_DELAY={delay}", arguments.programs / program, "mount",
                 "127.0.0.1:/tree", session.mountpoint, "-f", "-o", ",".join([*reach, *options]))
    return session


def load_mount(arguments, session, name, *words):
    before = session.cpu_seconds()
    size, _, seconds = run(arguments.programs / "load", "--seconds", arguments.seconds,
                           session.mountpoint / name, *words).split()
    return Sample(float(seconds), int(size), daemon_cpu=session.cpu_seconds() - before)


def client_path(arguments, scratch, key):
    def stream(session, block, readers):
        return partial(load_mount, arguments, session, "drive", "--block", block, "--touch", block,
                       "--readers", readers)

    with contextlib.ExitStack() as sessions:
        def mounted(start, *settings, **more):
            return start(arguments, sessions.enter_context(Session(scratch)), *settings, **more)

        bare_one, bare_two = mounted(bare_fuse, 1), mounted(bare_fuse, 2)
        usual, sleeping, one, two = (mounted(wireless, *options) for options in (
            [], ["poll=0"], ["threads=1"], ["threads=2"]))
        far = mounted(wireless, delay=1000)
        for kibibytes in 1024, 128:
            load = partial(stream, block=kibibytes << 10, readers=1)
            least = Line("bare FUSE", load(bare_one))
            near = Line("mount", load(usual), least, "CPU 1.2x")
            compare(f"The client's path, one reader of {kibibytes} KiB", [
                least,
                near,
                Line("mount, poll=0", load(sleeping), least, "CPU 1.2x"),
                Line("mount, 1 ms away", load(far), near, "speed 0.9x"),
            ], arguments.runs)
        load = partial(stream, block=data.MIB, readers=8)
        least = Line("bare FUSE, one thread", load(bare_one))
        single = Line("mount, threads=1", load(one), least, "CPU 1.2x")
        compare("The client's path, 8 readers of 1024 KiB", [
            least,
            Line("bare FUSE, two threads", load(bare_two), least),
            single,
            Line("mount, threads=2", load(two), single, "speed 1.7x"),
        ], arguments.runs)


def cached_path(arguments, scratch, key):
    size, mappers = arguments.size * data.MIB, 8

    def files(length):
        return ".", *(f"{length + number}" for number in range(size // length))

    def cold(start, words):
        with Session(scratch) as session:
            start(arguments, session)
            drop_caches(2 * size)
            sample = load_mount(arguments, session, *words)
        if "--together" in words:
            sample.bytes //= mappers
        return sample

    for title, words in {
        "a file, 128 KiB reads": (f"{size}", "--block", 128 << 10),
        "a mapping": (f"{size}", "--mmap"),
        f"{mappers} processes map one file": (f"{size}", "--mmap", "--together", "--touch", 4096,
                                              "--readers", mappers),
        "110 KB files, 4 readers": (*files(110_000), "--readers", 4),
        "2.8 MB files": files(2_800_000),
    }.items():
        least = Line("bare FUSE", partial(cold, bare_fuse, words))
        compare(f"The page cache, {title}",
                [least, Line("mount", partial(cold, wireless, words), least)], arguments.runs)


def lock_costs(arguments, scratch, key):
    counts = Path(os.environ.setdefault("PENSTOCK_BENCH_LOCKS", f"{scratch}/locks"))
    size = arguments.size * data.MIB

    def snapshot():
        """Bytes, and then acquisitions and nanoseconds of the slots, tables and habits."""
        return struct.unpack("7Q", counts.read_bytes())

    def whole(session, words):
        before = snapshot()
        load_mount(arguments, session, *words)
        return before, snapshot()

    def steady(session, words):
        """Without the opens and closes, which in a crowd would outnumber the reads."""
        with started([arguments.programs / "load", "--seconds", 1 + 2 * arguments.seconds,
                      session.mountpoint / words[0], *words[1:]],
                     stdout=subprocess.DEVNULL) as load:
            wait_for(lambda: snapshot()[0] or load.poll() is not None, "the crowd did not start")
            time.sleep(1)
            before = snapshot()
            time.sleep(arguments.seconds)
            after = snapshot()
            if load.wait():
                raise Failure("the crowd failed")
        return before, after

    def costs(words, delay):
        with Session(scratch) as session:
            wireless(arguments, session, "threads=2", delay=delay, program="lock-counting-penstock")
            before, after = (steady if "--crowd" in words else whole)(session, words)
        moved, *growth = (new - old for new, old in zip(after, before))
        return [each * data.MIB / moved for each in (
            *growth[::2], sum(growth[::2]), sum(growth[1::2]) / 1000)]

    def drive(kibibytes, readers=1, *more):
        return "drive", "--block", kibibytes << 10, "--touch", 1 << 20, "--readers", readers, *more

    print(f"\n{'Mount-wide locks, a MiB (goal: 2 and 2 us)':48}"
          + "".join(f"{title:>8}" for title in ("slots", "tables", "habits", "all", "us")))
    for title, words, delay in [
        ("direct, 1 MiB", drive(1024), 0),
        ("direct, 128 KiB", drive(128), 0),
        ("direct, 128 KiB, 10 ms away", drive(128), 10_000),
        ("direct, 1 MiB, 8 readers", drive(1024, 8), 0),
        ("direct, 128 KiB, 200 readers, 1 ms away", drive(128, 200, "--crowd"), 1000),
        ("direct, 1 MiB, 5,000 readers, 10 ms away", drive(1024, 5000, "--crowd"), 10_000),
        ("direct, 128 KiB, 5,000 readers, 50 ms away", drive(128, 5000, "--crowd"), 50_000),
        ("page cache, 128 KiB reads", (f"{size}", "--block", 128 << 10), 0),
        ("page cache, 10 ms away", (f"{size}", "--block", 128 << 10), 10_000),
        ("page cache, a mapping", (f"{size}", "--mmap"), 0),
        ("page cache, 2.8 MB files, with their opens",
         (".", *(f"{2_800_000 + number}" for number in range(size // 2_800_000))), 0),
    ]:
        runs = [costs(words, delay) for _ in range(arguments.runs)]
        print(f"{title:48}" + "".join(f"{statistics.median(column):8.2f}" for column in zip(*runs)),
              flush=True)


def rdma_counts(arguments, scratch, key):
    with started([ROOT / "tests/guest/run.sh", "--kernel", arguments.kernel, sys.executable,
                  HERE / "rdma_counts.py", arguments.build, arguments.runs], grace=10) as guest:
        if guest.wait():
            raise Failure("the counting in the guest failed")


PARTS = {"server": server_path, "client": client_path, "cache": cached_path, "locks": lock_costs,
         "rdma": rdma_counts}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (all)")
    add("--runs", type=positive(int), default=5, help="of each (5)")
    add("--seconds", type=positive(float), default=0.4, help="of each timed run (0.4)")
    add("--size", type=positive(int), default=384, metavar="MIB", help="of the data (384)")
    add("--disk", type=Path, default="/var/tmp", metavar="DIR", help="a folder on disk (/var/tmp)")
    add("--keep", action="store_true", help="reuse and keep penstock-bench-data in that folder")
    add("--kernel", default="6.12", help="the guest's: 6.1 or 6.12")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="build folder (build)")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part not in PARTS:
            parser.error(f"no part '{part}': choose from {', '.join(PARTS)}")
    if os.geteuid():
        parser.error("pinning buffers and mounting need root: use sudo")
    arguments.build = arguments.build.resolve()
    arguments.programs = arguments.build / "tests/bench"
    return arguments


def main():
    arguments = parse_arguments()
    for ending in ENDINGS:
        signal.signal(ending, unwind)
    try:
        run("ninja", "-C", arguments.build, "instruments")
        with tempfile.TemporaryDirectory(prefix="penstock-bench-") as scratch:
            key = os.environ["PENSTOCK_BENCH_KEY"] = f"{scratch}/key"
            run(arguments.build / "penstock", "keygen", key)
            print(f"Median of {arguments.runs} ± half the range.", flush=True)
            for part in arguments.parts or PARTS:
                PARTS[part](arguments, Path(scratch), key)
    except (Failure, OSError) as error:
        return f"bench: {error}"


if __name__ == "__main__":
    sys.exit(main())
