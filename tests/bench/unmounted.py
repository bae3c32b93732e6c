"""The rows without a mount, and who runs them: penstock bench and cat beside plain transfers.

Each start() returns a function that does one transfer and gives a Sample.
"""
import json
import os
import shlex
import time
from dataclasses import replace
from functools import partial

import contenders
from contenders import peer, ports, serve
from data import MIB
from machine import LOOPBACK, Session, run, tcp_listens
from workloads import Sample

DEPTH_MAX = 1024  # as the start of a sweep, it leaves only the last step
SECONDS = {"tcp": 0.4, "rdma": 2}


def timed(data, line):
    with open(os.devnull, "w") as sink:
        run(line[0], "-V" if line[0] == "socat" else "--version")  # not to come from disk
        start = time.monotonic()
        run(*line, stdout=sink)
        return Sample(time.monotonic() - start, data.size)


def copying(data, line, checked_line=None):
    """Times a command that writes the large file, after checking once that it does."""
    check(data, checked_line or line)
    return partial(timed, data, line)


def check(data, line):
    run("bash", "-o", "pipefail", "-c", f'{shlex.join(map(str, line))} | cmp - "$0"', data.drive)


def piping(session, data, start_sender):
    """Times the receiver of a new sender, which is fed the large file through a pipe."""
    def transfer(receive):
        with Session(session.mountpoint) as sending:
            return receive(start_sender(sending, ("sh", "-c", 'cat "$0" | "$@"', data.drive)))

    transfer(partial(check, data))
    return partial(transfer, partial(timed, data))


def penstock(session, data, kind, build, transport, options, server_arguments):
    def client(at, command, export, more="", feeder=()):
        address, reach = serve(at, build, transport, server_arguments, export, feeder)
        # The port is open a moment before the server has made its buffers.
        run(build / "penstock", "ls", f"{address}:/", "-o", reach)
        return [build / "penstock", command, f"{address}:/large", "-o", f"{reach},{more},{options}"]

    def bench(line):
        step, = json.loads(run(*line, "--json", "--seconds", SECONDS[transport],
                               "--from", DEPTH_MAX))["steps"]
        return Sample(step["seconds"], step["bytes"], step["reads"])

    drive = f"large={data.drive}"
    if kind == "wire":
        return partial(bench, client(session, "bench", drive, "checksum=off"))
    if kind == "queue":
        return partial(bench, [*client(session, "bench", drive), "--block", 4096])
    if kind == "pipe":
        return piping(session, data, lambda at, feeder: client(at, "cat", "large=-", "", feeder))
    return copying(data, client(session, "cat", drive, "checksum=off" * (kind == "wire-copy")))


def iperf3(session, data, kind, tuned):
    def transfer():
        result = json.loads(run("iperf3", "-c", session.dialled, "-p", port, "--json", "-n",
                                4 * data.size, *["-l", MIB] * tuned))["end"]["sum_received"]
        return Sample(result["seconds"], result["bytes"])

    port = next(ports)
    session.daemon("iperf3", "-s", "-B", session.bound, "-p", port,
                   ready=partial(tcp_listens, port))
    return transfer


def nbdcopy(session, data, kind, tuned):
    line = ["nbdcopy", *[f"--request-size={MIB}"] * tuned, contenders.nbdkit(session, data)]
    return copying(data, [*line, "null:"], [*line, "-"])


def socat(session, data, kind, tuned):
    program = ["socat", "-u", *["-b", MIB] * tuned]

    def start_sender(at, feeder):
        port = next(ports)
        at.daemon(*feeder, *program, "-", f"TCP-LISTEN:{port},bind={LOOPBACK}",
                  ready=partial(tcp_listens, port))
        return [*program, f"TCP:{LOOPBACK}:{port}", "-"]

    return piping(session, data, start_sender)


def against_the_library(mount):
    return replace(mount, kinds=("queue",),
                   start=lambda session, data, kind: mount.start(session, data, "drive"))


KINDS = "wire", "wire-copy", "copy", "pipe", "queue"
PEERS = {
    "tcp": [*peer("iperf3", ("wire", "wire-copy"), iperf3), *peer("nbdcopy", ("copy",), nbdcopy),
            *peer("socat", ("pipe",), socat),
            *(against_the_library(mount) for mount in contenders.PEERS["tcp"]
              if "drive" in mount.kinds)],
    "rdma": [],
}
