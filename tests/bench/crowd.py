#!/usr/bin/python3
"""Many mounts read one file at about the same time: what the drive reads, and what they get.

The file lies on ext4 on a loop device, which a cgroup throttles for the server. Run it as root.
"""
import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "system"))

from support.cgroups import ROOT  # noqa: E402
from support.data import let_age, write_pattern  # noqa: E402
from support.drives import bytes_read  # noqa: E402
from support.lone import lone_rig  # noqa: E402
from support.machine import MIB, scaled  # noqa: E402
from support.processes import run  # noqa: E402


def throttle(rig, device, rate):
    """Returns what a process calls so that it gets only `rate` bytes a second from `device`."""
    number, unified = f"{os.major(device)}:{os.minor(device)}", (ROOT / "io.stat").exists()
    group = (ROOT if unified else ROOT / "blkio") / f"{rig.path.name}-{rig.unique_path('io').name}"
    handed_down = ROOT / "cgroup.subtree_control"
    if unified and "io" not in handed_down.read_text().split():
        handed_down.write_text("+io")
        rig.defer(handed_down.write_text, "-io")
    group.mkdir()
    rig.defer(group.rmdir)
    if unified:
        (group / "io.max").write_text(f"{number} rbps={rate}")
    else:
        (group / "blkio.throttle.read_bps_device").write_text(f"{number} {rate}")
    return lambda: (group / "cgroup.procs").write_text(str(os.getpid()))


def read_together(rig, file, arguments, rate):
    """Returns the drive's bytes for each of the file's, and the MB/s of all readers together."""
    how = {"prepare": throttle(rig, file.stat().st_dev, rate)} if rate else {}
    server = rig.serve(f"tree={file.parent}", *arguments.server_flags, memory=None, **how)
    mounts = [rig.mount(server, threads=None) for _ in range(arguments.mounts)]
    # Started on a busy machine, the last would come much later than asked.
    readers = [rig.spawn("sh", "-c", 'read _ && exec "$@"', "sh", "dd", "bs=1M", "status=none",
                         f"if={mount / 'tree' / file.name}", *arguments.dd_flags,
                         stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) for mount in mounts]
    before, began = bytes_read(file), time.monotonic()
    for index, reader in enumerate(readers):
        time.sleep(max(0, began + arguments.spread * index / len(readers) - time.monotonic()))
        os.write(reader.stdin.fileno(), b"\n")
    assert not any([reader.wait() for reader in readers])
    seconds, size = time.monotonic() - began, file.stat().st_size
    for mount in mounts:
        mount.unmount()
    server.stop()
    return (bytes_read(file) - before) / size, len(mounts) * size / seconds / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mounts", type=int, default=16)
    parser.add_argument("--size", type=int, default=scaled(1024, 64), help="in MiB")
    parser.add_argument("--rate", type=int, default=scaled(200, 5), help="of the drive, in MB/s")
    parser.add_argument("--spread", type=float, default=0.1, help="seconds between first and last")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--server-flags", type=str.split, default=[])
    parser.add_argument("--dd-flags", type=str.split, default=[])
    arguments = parser.parse_args()
    with lone_rig() as rig:
        root = rig.file_system("ext4", size=(arguments.size * 5 // 4 + 64) * MIB)
        file = write_pattern(root / "model", arguments.size * MIB)
        run("sync", "-f", root)
        let_age(file)
        for rate in arguments.rate, 0:
            runs = [read_together(rig, file, arguments, rate * 10 ** 6)
                    for _ in range(arguments.runs)]
            reads, speeds = zip(*runs)
            print(f"drive at {f'{rate} MB/s' if rate else 'full speed':11} "
                  f"read {statistics.median(reads):.2f} times ({min(reads):.2f} to "
                  f"{max(reads):.2f}); readers got {statistics.median(speeds):.0f} MB/s in all",
                  flush=True)


if __name__ == "__main__":
    main()
