"""What is measured: the table's rows, and the groups by which they are chosen."""
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Optional, Union

from accelerators import PATTERNS
from data import ENVIRONMENT
from handicaps import little_memory, long_wire
from machine import AS_NOBODY
from workloads import (Accelerators, BesideStream, FioMapping, Load, MappedTogether, Program,
                       ProgramInEnvironment, PythonSeeks, ShuffledFiles, Stream, Transfer,
                       TransferOrLoad, Walk, WholeLoad)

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
TIME = Unit("ms", lambda sample: sample.seconds * 1e3, is_cost=True)
FED = Unit("fed", lambda sample: sample.accelerators)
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
    goal: Optional[float] = None  # times the best peer, or what it is held against, over TCP
    far_goal: Optional[float] = None  # the same, 1 ms away
    against: Union["Row", str, None] = None  # the same mount in another row, or a reference
    limit: Optional[str] = None  # the bare program that does only this row's unavoidable work
    aim: str = ""  # for Penstock's counts
    options: str = ""  # for Penstock's mount
    handicaps: tuple = ()

    def admits(self, contender):
        named = contender.name in (self.against, self.limit)
        return self.kind in contender.kinds and (
            named or contender.has_the_data and contender.role != "limit")

    def varied(self, name, title, **changes):
        """A twin, which is held against the twin of what this one is."""
        against = self.against
        if isinstance(against, Row):
            against = against.varied(name, title, **changes)
        return replace(self, name=name.format(self.name), title=title.format(self.title),
                       against=against, **{key: change(self) for key, change in changes.items()})

    def in_tree(self):
        return self.varied("tree-{}", "{}, in a tree", kind=lambda row: "tree")

    def far(self):
        return self.varied("far-{}", "{}, 1 ms away", goal=lambda row: row.far_goal,
                           handicaps=lambda row: (*row.handicaps, long_wire))

    def as_cost(self):
        """The same workload, measured by the CPU time of server and mount."""
        return replace(self, unit=OPERATION_CPU if self.unit in (READS, FILES) else DAEMON_CPU,
                       goal=None, against=self.against if isinstance(self.against, str) else None)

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
MMAP = Row("mmap", "mmap, sequential", Load("--mmap"), goal=1, far_goal=2, limit="bare-stream")
DRIVES = STREAMS + [
    MMAP,
    Row("random-1m-8", "1 MiB random, direct, 8 readers",
        Load("--order random --direct --readers 8"), goal=2),
    Row("random-4k", "4 KiB random, direct, 1 reader", Load(f"{RANDOM_4K} --direct"), READS,
        goal=2),
    Row("random-4k-8", "4 KiB random, direct, 8 readers",
        Load(f"{RANDOM_4K} --direct --readers 8"), READS, goal=2),
    Row("cpu", "CPU of server and mount, dd bs=1M", DD, DAEMON_CPU, goal=2),
]
SMALL_FILES = Row("small-files", "shuffled 20-200 KB files, 4 readers",
                  ShuffledFiles("--readers 4"), FILES, "tree", "small", goal=3)
TREES = [
    Row("tree-cat", "cat of a large file in a tree", CAT, kind="tree", goal=2.5),
    SMALL_FILES,
    Row("medium-files", "shuffled 1-5 MB files, 1 reader", ShuffledFiles(), THROUGHPUT, "tree",
        "medium", goal=2),
    Row("find", "cold find", Walk("find"), FILES, "tree", "names", goal=2),
    Row("ls", "cold ls -lR", Walk("ls -lR"), FILES, "tree", "names", goal=2),
]

# Awkward patterns, none of which should be slower than on a peer.
MMAP_4K = Row("mmap-4k", "4 KiB random, mmap", WholeLoad(f"{RANDOM_4K} --mmap"), READS, goal=1.5,
              far_goal=1.5, limit="bare-store")
BESIDE_STREAM = Row("beside-stream", "4 KiB random beside a stream",
                    BesideStream(f"{RANDOM_4K} --direct"), READS, goal=1.5, far_goal=1.5)
DRIVE_CLIFFS = [
    Row("sequential-512", "512 B sequential", Load("--block 512"), goal=1),
    Row("sequential-4k", "4 KiB sequential", Load("--block 4096"), goal=1),
    Row("backward", "64 KiB backward", Load("--order backward --block 65536"), goal=1),
    Row("strided", "64 KiB of each 1 MiB", Load("--order strided --block 65536"), goal=1),
    Row("buffered-4k", "4 KiB random, buffered", Load(RANDOM_4K), READS, goal=1),
    MMAP_4K,
    Row("python-seek", "seek and read 4 KiB in Python", PythonSeeks(), READS, goal=1),
    Row("streams-64", "64 streams, 128 KiB reads", Load("--readers 64 --block 131072"), goal=1),
    BESIDE_STREAM,
]
TREE_CLIFFS = [row.in_tree() for row in DRIVE_CLIFFS]

# How weights, databases and environments are really read. Each row has a twin 1 ms away.
PIECES = "--mmap --block 16777216"
FIO = Row("fio-mmap", "fio's mmap engine", FioMapping(), goal=2, far_goal=2)
FORWARD = Row("copy-forward", "16 MiB pieces of a mapping, forward", WholeLoad(PIECES))
DRIVE_MAPPINGS = [
    FIO, MMAP, MMAP_4K, FORWARD,
    Row("copy-backward", "16 MiB pieces, each backward", WholeLoad(f"{PIECES} --from-end"),
        against=FORWARD, far_goal=0.8),
    Row("copy-advised", "16 MiB pieces, each backward, MADV_SEQUENTIAL",
        WholeLoad(f"{PIECES} --from-end --advise"), against=FORWARD, far_goal=0.8),
]
MAPPINGS = [row.in_tree() for row in DRIVE_MAPPINGS]

library = partial(Program, needs_libraries=True)
PYTHON_FILES = Row("python-files", "shuffled 20-200 KB files, Python", Program("files"), FILES,
                   "tree", "small", goal=2, far_goal=3, limit="bare-store")
CAT_FIRST = Row("cat-and-weights", "cat of the weights, then the ranks",
                library("cat-and-weights"), TIME, "tree", "weights")
COLD = [
    *MAPPINGS, BESIDE_STREAM.in_tree(), PYTHON_FILES,
    Row("lmdb", "an epoch from LMDB", library("lmdb"), READS, "tree", "lmdb", against=PYTHON_FILES,
        far_goal=1),
    Row("huge-lmdb", "LMDB far larger than memory", library("lmdb"), READS, "tree", "huge-lmdb",
        aim="2 round trips each, 1.5x", handicaps=(little_memory,)),
    CAT_FIRST,
    Row("weights", "weights, 4 ranks of 8 threads", library("weights"), TIME, "tree", "weights",
        against=CAT_FIRST, far_goal=1 / 0.7, aim="1x", limit="bare-store"),
    Row("parquet", "DuckDB over Parquet", library("parquet"), TIME, "tree", "tables", aim="1.25x"),
    Row("duckdb", "DuckDB over its own file", library("duckdb"), TIME, "tree", "tables",
        aim="1.25x"),
]

SECOND_EPOCH = Row("second-epoch", "a second epoch over small files", Program("files", warm=True),
                   FILES, "tree", "small", against="bare-fuse", goal=0.85, limit="bare-store")
IMPORT = Row("import", "import transformers, datasets",
             ProgramInEnvironment("import", warm=True, needs_libraries=True), TIME, "tree",
             ENVIRONMENT)
SQLITE = Row("sqlite", "SQLite point queries", Program("sqlite", warm=True), READS, "tree",
             "sqlite", against="local")
WARM = [
    SECOND_EPOCH,
    IMPORT,
    replace(IMPORT, name="import-trusting", title="the import, with timeouts of 60 s",
            options="attr_timeout=60,negative_timeout=60", aim="about 1 round trip each"),
    SQLITE,
    replace(SQLITE, name="sqlite-trusting", title="SQLite, with negative_timeout",
            options="negative_timeout=60", goal=1 / 1.5, far_goal=1 / 1.5),
]
STANDARD_IMPORT = Row("standard-import", "cold import from the standard library",
                      Program("standard-import"), TIME, "tree", "modules")
AFTER_MLPERF = [Row(name, f"after MLPerf: accelerators, {name}", Accelerators(name), FED, "tree",
                    name) for name in PATTERNS]
PROGRAMS = {"mappings": MAPPINGS, "drive-mappings": [*DRIVE_MAPPINGS, BESIDE_STREAM], "cold": COLD,
            "warm": WARM, "after-mlperf": AFTER_MLPERF}

MODELS = [
    Row("mappers", "8 processes map one file", MappedTogether(8), kind="tree", goal=1),
    Row("mappers-to-cat", "8 processes map one file, to cat (goal 0.5)", MappedTogether(8),
        SHARE_OF_CAT, "tree"),
]
USERS_CAT = Stream(" ".join([*AS_NOBODY, CAT.line]))
HANDICAPS = [
    Row("far-cat", "cat of a drive 1 ms away", TransferOrLoad(CAT), kind="far-drive", goal=0.9,
        handicaps=(long_wire,)),
    Row("far-cat-10g", "cat of a drive 1 ms away, at 10 Gb/s", TransferOrLoad(CAT),
        kind="far-drive", goal=0.9, handicaps=(partial(long_wire, narrow=True),)),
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
    "rdma-trees": [*(row.in_tree() for row in (FIO, MMAP, MMAP_4K)), SMALL_FILES, PYTHON_FILES,
                   SECOND_EPOCH, STANDARD_IMPORT],
    "streams": STREAMS,
    "drives": DRIVES,
    "trees": TREES,
    "unmounted": UNMOUNTED,
    "models": MODELS,
    "handicaps": HANDICAPS,
    "cliffs": DRIVE_CLIFFS + TREE_CLIFFS,
    "drive-cliffs": DRIVE_CLIFFS,
    "tree-cliffs": TREE_CLIFFS,
    **PROGRAMS,
    **{f"far-{name}": [row.far() for row in rows] for name, rows in PROGRAMS.items()},
}
ROWS = {row.name: row for group in [*GROUPS.values(), [WHOLE_CPU]] for row in group}
