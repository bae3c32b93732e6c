"""What is measured: the table's rows, and the groups by which they are chosen."""
from dataclasses import dataclass, replace
from typing import Any, Callable, Optional

from machine import AS_NOBODY
from workloads import (BesideStream, Load, MappedTogether, PythonSeeks, ShuffledFiles, Stream,
                       Transfer, TransferOrLoad, Walk, WholeLoad)

GIB = 1 << 30


@dataclass(frozen=True)
class Unit:
    name: str
    of: Callable  # the figure of a Sample
    is_cost: bool = False
    is_ratio: bool = False  # already, so peers have no bearing on it

    def merit(self, figure):
        """More is better."""
        return 1 / figure if self.is_cost else figure


THROUGHPUT = Unit("MB/s", lambda sample: sample.bytes / sample.seconds / 1e6)
READS = Unit("reads/s", lambda sample: sample.operations / sample.seconds)
FILES = replace(READS, name="files/s")
SHARE_OF_CAT = Unit("x cat", lambda sample: sample.cat_seconds / sample.seconds, is_ratio=True)
DAEMON_CPU = Unit("ms/GiB", lambda sample: sample.daemon_cpu * 1e3 * GIB / sample.bytes, True)
OPERATION_CPU = Unit("us each", lambda sample: sample.daemon_cpu * 1e6 / sample.operations, True)
MACHINE_CPU = Unit("ms/GiB", lambda sample: sample.machine_cpu * 1e3 * GIB / sample.bytes, True)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: Any
    unit: Unit = THROUGHPUT
    kind: str = "drive"  # what a contender has to offer
    part: str = "large"  # of the data
    goal: Optional[float] = None  # times the best peer, over TCP

    def as_cost(self):
        """The same workload, measured by the CPU time of server and mount."""
        return replace(self, unit=OPERATION_CPU if self.unit in (READS, FILES) else DAEMON_CPU,
                       goal=None)

    @property
    def remounts(self):
        """Daemons cache names themselves, so only a new mount is cold."""
        return self.part != "large"


CAT = Stream("cat {}")
DD = Stream("dd if={} bs=1M")
RANDOM_4K = "--order random --block 4096"

STREAMS = [
    Row("cat", "cat of a drive", CAT, goal=4),
    Row("dd", "dd bs=1M", DD, goal=2),
    Row("dd-direct", "dd bs=1M iflag=direct", Stream("dd if={} bs=1M iflag=direct"), goal=3),
]
DRIVES = STREAMS + [
    Row("mmap", "mmap, sequential", Load("--mmap"), goal=3),
    Row("random-1m-8", "1 MiB random, direct, 8 readers",
        Load("--order random --direct --readers 8"), goal=2),
    Row("random-4k", "4 KiB random, direct, 1 reader", Load(f"{RANDOM_4K} --direct"), READS,
        goal=2),
    Row("random-4k-8", "4 KiB random, direct, 8 readers",
        Load(f"{RANDOM_4K} --direct --readers 8"), READS, goal=2),
    Row("cpu", "CPU of server and mount, dd bs=1M", DD, DAEMON_CPU, goal=2),
]
TREES = [
    Row("tree-cat", "cat of a large file in a tree", CAT, kind="tree", goal=2.5),
    Row("small-files", "shuffled 20-200 KB files, 4 readers", ShuffledFiles("--readers 4"), FILES,
        "tree", "small", goal=3),
    Row("medium-files", "shuffled 1-5 MB files, 1 reader", ShuffledFiles(), THROUGHPUT, "tree",
        "medium", goal=2),
    Row("find", "cold find", Walk("find"), FILES, "tree", "names", goal=2),
    Row("ls", "cold ls -lR", Walk("ls -lR"), FILES, "tree", "names", goal=2),
]

# Awkward patterns, none of which should be slower than on a peer.
DRIVE_CLIFFS = [
    Row("sequential-512", "512 B sequential", Load("--block 512"), goal=1),
    Row("sequential-4k", "4 KiB sequential", Load("--block 4096"), goal=1),
    Row("backward", "64 KiB backward", Load("--order backward --block 65536"), goal=1),
    Row("strided", "64 KiB of each 1 MiB", Load("--order strided --block 65536"), goal=1),
    Row("buffered-4k", "4 KiB random, buffered", Load(RANDOM_4K), READS, goal=1),
    Row("mmap-4k", "4 KiB random, mmap", WholeLoad(f"{RANDOM_4K} --mmap"), READS, goal=1),
    Row("python-seek", "seek and read 4 KiB in Python", PythonSeeks(), READS, goal=1),
    Row("streams-64", "64 streams, 128 KiB reads", Load("--readers 64 --block 131072"), goal=1),
    Row("beside-stream", "4 KiB random beside a stream", BesideStream(f"{RANDOM_4K} --direct"),
        READS, goal=1),
]
TREE_CLIFFS = [replace(row, name=f"tree-{row.name}", title=f"{row.title}, in a tree", kind="tree")
               for row in DRIVE_CLIFFS]

MODELS = [
    Row("mappers", "8 processes map one file", MappedTogether(8), kind="tree", goal=1),
    Row("mappers-to-cat", "8 processes map one file, to cat (goal 0.5)", MappedTogether(8),
        SHARE_OF_CAT, "tree"),
]
USERS_CAT = Stream(" ".join([*AS_NOBODY, CAT.line]))
HANDICAPS = [
    Row("far-cat", "cat of a drive 1 ms away", TransferOrLoad(CAT), kind="far-drive", goal=0.9),
    Row("far-cat-10g", "cat of a drive 1 ms away, at 10 Gb/s", TransferOrLoad(CAT),
        kind="narrow-drive", goal=0.9),
    Row("user-cat", "cat of a drive, unprivileged", USERS_CAT, kind="user-drive", goal=1),
    Row("user-tree-cat", "cat in a tree, unprivileged", USERS_CAT, kind="user-tree", goal=1),
]

# The peers over RDMA live in the kernel, where only the machine's total shows their CPU time.
WHOLE_CPU = Row("machine-cpu", "CPU of the whole machine, dd bs=1M", DD, MACHINE_CPU)
WIRE = Row("wire", "penstock bench, no checksum", Transfer(), kind="wire", goal=0.9)
UNMOUNTED = [
    WIRE,
    Row("wire-copy", "penstock cat, no checksum", Transfer(), kind="wire-copy", goal=0.9),
    Row("copy", "penstock cat", Transfer(), kind="copy", goal=1),
    Row("pipe", "a stream from a pipe", Transfer(), kind="pipe", goal=2),
    Row("queue-4k", "4 KiB random, library, depth 64",
        TransferOrLoad(Load(f"{RANDOM_4K} --direct --readers 64")), READS, "queue", goal=5),
]

GROUPS = {
    "tcp": DRIVES + TREES + UNMOUNTED,
    "rdma": STREAMS + [WIRE],
    "streams": STREAMS,
    "drives": DRIVES,
    "trees": TREES,
    "unmounted": UNMOUNTED,
    "models": MODELS,
    "handicaps": HANDICAPS,
    "cliffs": DRIVE_CLIFFS + TREE_CLIFFS,
    "drive-cliffs": DRIVE_CLIFFS,
    "tree-cliffs": TREE_CLIFFS,
}
ROWS = {row.name: row for group in [*GROUPS.values(), [WHOLE_CPU]] for row in group}
