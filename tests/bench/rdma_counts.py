"""Runs in the guest, for paths.py: counts what both ends do for each MiB that a mount streams.

usage: rdma_counts.py BUILD RUNS
"""
import array
import contextlib
import os
import re
import statistics
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from contenders import rdma_address
from machine import Failure, Session, rdma_listens, run

STREAMED_MIB = 48
PORT = 7440
TRACING = Path("/sys/kernel/tracing")
# In the order of count_verbs.c.
VERBS = ("RDMA WRITEs", "SENDs", "signalled SENDs", "send doorbells", "receives",
         "receive doorbells", "armings of the completion queue")
NOTES = {"system calls: write": "Soft-RoCE's doorbells; a NIC needs none",
         "system calls: ioctl": "Soft-RoCE's armings; a NIC needs none"}


class End:
    """A daemon whose verbs are counted and whose system calls are traced."""

    def __init__(self, name, session, build):
        self.name, self.session = name, session
        self.verbs = session.mountpoint.with_suffix(".counts")
        self.prefix = ("env", f"PENSTOCK_BENCH_COUNTS={self.verbs}",
                       f"LD_PRELOAD={build}/tests/bench/count-verbs.so")
        self.tracer = TRACING / "instances" / name
        self.tracer.mkdir()
        session.callback(self.tracer.rmdir)
        self.runs = []

    def threads(self):
        pid, = self.session.daemons
        served_by = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() or [pid]
        return list(Path(f"/proc/{served_by[0]}/task").iterdir())

    def trace(self):
        (self.tracer / "set_event_pid").write_text(" ".join(each.name for each in self.threads()))
        (self.tracer / "events/syscalls/enable").write_text("1")

    def totals(self):
        counts = Counter(dict(zip(VERBS, array.array("Q", self.verbs.read_bytes()))))
        for thread in self.threads():
            counts["wake-ups"] += int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)",
                                                (thread / "status").read_text(), re.M)[1])
        return counts

    @contextlib.contextmanager
    def counting(self):
        (self.tracer / "trace").write_text("")
        before = self.totals()
        yield
        counts = self.totals() - before
        trace = (self.tracer / "trace").read_text()
        if not re.search(r"entries-written: (\d+)/\1 ", trace):
            raise Failure("the trace of system calls overflowed")
        for call, count in Counter(re.findall(r": sys_(\w+)\(", trace)).items():
            counts["system calls"] += count
            counts[f"system calls: {call}"] = count
        self.runs.append(counts)

    def median(self, name):
        return statistics.median(counts[name] for counts in self.runs) / STREAMED_MIB


def main(build, runs):
    if not (TRACING / "instances").exists():
        run("mount", "-t", "tracefs", "tracefs", TRACING)
    scratch = Path(tempfile.mkdtemp())
    key = scratch / "key"
    run(build / "penstock", "keygen", key)
    with Session(scratch) as serving, Session(scratch) as mounting:
        ends = server, client = End("server", serving, build), End("client", mounting, build)
        serving.daemon(*server.prefix, build / "penstockd", "--listen", rdma_address(), "--port",
                       PORT, "--key", key, f"drive={os.environ['PENSTOCK_NVME'].split()[0]}",
                       ready=partial(rdma_listens, PORT))
        mounting.fuse(*client.prefix, build / "penstock", "mount", f"{rdma_address()}:/",
                      mounting.mountpoint, "-f", "-o", f"port={PORT},key={key},transport=rdma")
        for end in ends:
            end.trace()
        for _ in range(runs):
            # To the drive's end, so that nothing is read ahead in vain.
            skipped = (mounting.mountpoint / "drive").stat().st_size // (1 << 20) - STREAMED_MIB
            with server.counting(), client.counting():
                run("dd", f"if={mounting.mountpoint}/drive", "of=/dev/null", "bs=1M",
                    f"skip={skipped}")

    calls = sorted({name for end in ends for counts in end.runs for name in counts} - {*VERBS})
    print(f"\n{'For each MiB of dd bs=1M, over Soft-RoCE':44} server client")
    for name in *VERBS, *calls:
        if max(end.median(name) for end in ends) >= 0.05:
            print(f"{name:44} {server.median(name):6.2f} {client.median(name):6.2f}  "
                  f"{NOTES.get(name, '')}".rstrip())


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    except Failure as error:
        sys.exit(f"bench: {error}")
