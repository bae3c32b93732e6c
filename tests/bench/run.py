#!/usr/bin/python3
"""Runs Penstock beside its peers, on the same data, and prints how it compares.

Over TCP it needs root, and runs in network and mount namespaces of its own. With --rdma it runs in
the QEMU guest, whose figures compare overheads and say nothing of real NICs.

One row for Penstock alone takes seconds:

    run.py --rows far-lmdb --contenders penstock --backings tmpfs --size 64 --runs 1 --keep \\
        --environment DIR

A row that is held against another row, the local files or bare FUSE brings that along. The
contender "bare" is the limit of some rows: a server and a mount that do only the unavoidable work.
Below each row stand Penstock's round trips, FUSE requests and fetched bytes in the last run.
"Each" is a sample, a read, a query, or a file that an import opens. The rows of the environment
read it where it lies, whatever the backing. The group rdma-trees is for --rdma.

The rows "after MLPerf" replay how three workloads of MLPerf Storage read for a simulated H100, and
are no MLPerf result. Their files are hard links to a few, so they measure a mount and no drive.
"""
import argparse
import contextlib
import copy
import os
import shutil
import signal
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import contenders
import data
import handicaps
import report
import unmounted
from machine import Failure, run, started
from race import Race
from rows import GROUPS, ROWS, Row

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
OUTPUTS = "json", "svg"


def names(text):
    return text.split(",")


def positive(convert):
    def number(text):
        if not convert(text) > 0:
            raise ValueError
        return convert(text)
    return number


def make_parser():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="\n".join([
            "rows:", *(f"  {row.name:24}{row.title}" for row in ROWS.values()),
            "", "groups of rows:", textwrap.fill(" ".join(GROUPS), 98, initial_indent="  ",
                                                 subsequent_indent="  ", break_on_hyphens=False),
            "", "contenders:", "  penstock local bare-fuse bare",
            *("  " + " ".join({peer.name: 0 for peer in peers + unmounted.PEERS[transport]})
              for transport, peers in contenders.PEERS.items()),
            "  A peer's name alone, as in sshfs, runs heats to find its better settings."]))
    add = parser.add_argument
    add("--rdma", action="store_true", help="over Soft-RoCE and NVMe, in the guest")
    add("--kernel", default="6.12", help="the guest's: 6.1 or 6.12")
    add("--rows", type=names, help="rows and groups, with commas (the group tcp, or rdma)")
    add("--contenders", type=names, help="with commas (all but local)")
    add("--backings", type=names, help="tmpfs, disk or both; in the guest, nvme")
    add("--disk", type=Path, default="/var/tmp", metavar="DIR", help="a folder on disk (/var/tmp)")
    add("--runs", type=positive(int), default=5, help="timed runs of each (5)")
    add("--size", type=positive(int), metavar="MIB", help="of the data (384; 64 in the guest)")
    add("--seconds", type=positive(float), default=0.4,
        help="longest run of rows that need not read everything (0.4)")
    add("--keep", action="store_true",
        help="reuse and keep penstock-bench-data in /dev/shm and the folder on disk")
    add("--environment", type=lambda text: Path(text).resolve(), metavar="DIR",
        help="for rows with libraries: micromamba create -p DIR -f tests/bench/environment.yml")
    add("--build", type=Path, action="append", metavar="DIR",
        help="Penstock's build folder (build); repeat to compare")
    add("-o", "--options", action="append", help="Penstock's mount options; repeat to compare")
    add("--cpu", action="store_true",
        help="of rows with a mount, measure the CPU time of both ends in place of the speed")
    add("--server-arguments", default="", metavar="WORDS", help="more arguments for penstockd")
    add("--json", type=Path, metavar="FILE", help="write every figure")
    add("--svg", type=Path, metavar="FILE", help="write a chart")
    # Given when this program runs itself again, in its namespaces or the guest.
    add("--load", type=Path, help=argparse.SUPPRESS)
    return parser


def parse_arguments():
    parser = make_parser()
    arguments = parser.parse_args()

    def choose(what, wanted, known):
        for name in wanted:
            if name not in known:
                parser.error(f"no {what} '{name}': choose from {', '.join(known)}")
        return list(dict.fromkeys(member for name in wanted for member in known[name]))

    transport = arguments.transport = "rdma" if arguments.rdma else "tcp"
    arguments.size = arguments.size or (64 if arguments.rdma else 384)
    backings = ["nvme"] if arguments.rdma else ["tmpfs", "disk"]
    arguments.backings = choose("backing", arguments.backings or backings,
                                {name: [name] for name in backings})
    arguments.rows = choose("row", arguments.rows or [transport],
                            GROUPS | {name: [row] for name, row in ROWS.items()})
    if arguments.cpu:
        arguments.rows = [row.as_cost() for row in arguments.rows]
    arguments.rows = list({each.name: each for row in arguments.rows for each in (row.against, row)
                           if isinstance(each, Row)}.values())
    arguments.python = arguments.environment and arguments.environment / "bin/python"
    for row in arguments.rows:
        if getattr(row.workload, "needs_libraries", False) and not (
                arguments.python and arguments.python.exists()):
            parser.error(f"the row {row.name} needs --environment, with a Python in it")
        if row.handicaps and arguments.rdma:
            parser.error(f"the row {row.name} does not run in the guest")

    arguments.build = arguments.build or [ROOT / "build"]
    references = contenders.references(arguments.build[0].resolve())
    products = partial(contenders.products, transport, arguments.build, arguments.options or [""],
                       arguments.server_arguments)
    usual = [*products(), *products(unmounted.KINDS, unmounted.penstock),
             *contenders.PEERS[transport], *unmounted.PEERS[transport]]
    if not arguments.rdma:
        usual += [*products(handicaps.KINDS, handicaps.penstock), *handicaps.PEERS]
        usual += contenders.limits(arguments.build[0].resolve())
    known = {}
    for contender in [*usual, *references]:
        for name in contender.family, contender.name:
            known.setdefault(name, []).append(contender)
    chosen = choose("contender", arguments.contenders, known) if arguments.contenders else usual
    arguments.contenders = [each for each in chosen
                            if any(row.admits(each) for row in arguments.rows)]
    arguments.yardsticks = [each for each in references if each not in chosen
                            and any(row.against == each.name for row in arguments.rows)]
    if not arguments.contenders:
        parser.error("none of these contenders can run these rows")
    if not arguments.rdma and os.geteuid():
        parser.error("dropping caches and tuning the peers needs root: use sudo")
    return arguments


def launch(arguments):
    """Compiles the load generator, and runs the benchmark where it can disturb nothing."""
    with tempfile.TemporaryDirectory(prefix="penstock-bench-", dir="/tmp") as folder:
        out = Path(folder)
        run("cc", "-O2", "-D_GNU_SOURCE", "-o", out / "load", HERE / "load.c")
        if any(row.against == "bare-fuse" for row in arguments.rows):
            run("ninja", "-C", arguments.build[0], contenders.BARE_FUSE)
        if any(each.role == "limit" for each in arguments.contenders):
            run("ninja", "-C", arguments.build[0], contenders.BARE_REMOTE)
        if arguments.rdma:  # either way, results come back through $PENSTOCK_GUEST_OUT
            place = [ROOT / "tests/guest/run.sh", "--kernel", arguments.kernel, "--out", out,
                     "--drive-size", f"{arguments.size}M", "--timeout", 7200]
        else:
            place = ["unshare", "--net", "--mount", "env", f"PENSTOCK_GUEST_OUT={out}"]
        with started([*place, sys.executable, HERE / "run.py", *sys.argv[1:], "--load",
                      out / "load"], grace=60) as inner:
            status = inner.wait()
        for name in OUTPUTS:
            if getattr(arguments, name) and (out / name).exists():
                shutil.copyfile(out / name, getattr(arguments, name))
        return status


def provide_data(arguments, backing, scratch):
    size = arguments.size * data.MIB
    parts = {row.part for row in arguments.rows} - {data.ENVIRONMENT}
    if backing == "nvme":
        return data.on_guest_drives(scratch, size, parts, arguments.python)
    parent = Path("/dev/shm") if backing == "tmpfs" else arguments.disk.resolve()
    return data.in_folder(parent, size, parts, arguments.python, arguments.keep)


def run_row(arguments, row, backing, served, scratch, earlier):
    if row.part == data.ENVIRONMENT:
        served = copy.copy(served)
        served.tree = arguments.environment
    race = Race(row, backing, served, scratch, arguments.load, arguments.python, arguments.seconds,
                next((each for each in reversed(earlier) if each.row == row.against), None))
    race.run(arguments.contenders + [each for each in arguments.yardsticks
                                     if each.name == row.against], arguments.runs)
    return race


def benchmark(arguments):
    run("ip", "link", "set", "lo", "up")
    table = report.Table(arguments.rows, arguments.contenders + arguments.yardsticks,
                         arguments.runs, not arguments.rdma)
    races = []
    for backing in arguments.backings:
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("", "penstock-bench-")))
            served = stack.enter_context(provide_data(arguments, backing, scratch))
            for row in arguments.rows:
                races.append(run_row(arguments, row, backing, served, scratch, races))
                table.add(races[-1])

    out = Path(os.environ["PENSTOCK_GUEST_OUT"])
    settings = {name: getattr(arguments, name) for name in ("transport", "size", "runs", "seconds")}
    (out / "json").write_text(report.as_json(races, settings))
    (out / "svg").write_text(report.as_chart(races))
    return int(any(entry.failure for race in races for entry in race.entries))


ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def unwind(number, frame):
    """Cleans up on the way out, and lets no second signal cut that short."""
    for ending in ENDINGS:
        signal.signal(ending, lambda *_: None)
    sys.exit(128 + number)


def main():
    arguments = parse_arguments()
    for ending in ENDINGS:
        signal.signal(ending, unwind)
    try:
        return benchmark(arguments) if arguments.load else launch(arguments)
    except (Failure, OSError) as error:
        return f"bench: {error}"


if __name__ == "__main__":
    sys.exit(main())
