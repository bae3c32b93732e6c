"""Handicaps: a server 1 ms away, little memory, or a mount made by a user who is not root."""
import itertools
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import contenders
import unmounted
from contenders import peer, serve
from machine import AS_NOBODY, NOBODY, Session, run

ROUND_TRIP_MICROSECONDS = 1000
MEMORY_ALLOWED = 256 << 20
hosts = itertools.cycle(range(1, 250, 2))


def long_wire(session, narrow=False):
    """Puts the server a round trip away. Unless it is `narrow`, the processors set the rate."""
    host = next(hosts)
    device, near, far = f"long{host}", f"192.0.2.{host}", f"192.0.2.{host + 1}"
    program = session.mountpoint.with_suffix(".delay")
    run("cc", "-O2", "-D_GNU_SOURCE", "-o", program, Path(__file__).with_name("delay.c"))
    session.daemon(program, device, ROUND_TRIP_MICROSECONDS // 2,
                   ready=lambda: f"{device}:" in Path("/proc/net/dev").read_text())
    run("ip", "address", "add", near, "peer", far, "dev", device)
    run("ip", "link", "set", device, "mtu", 9000, "txqueuelen", 10000, "up")
    if narrow:
        run("tc", "qdisc", "add", "dev", device, "root", "tbf", "rate", "10gbit", "burst", "1mb",
            "latency", "20ms")
    session.bound, session.dialled = near, far


def little_memory(session):
    """One limit for the mount and its readers, as in a container."""
    root = Path("/sys/fs/cgroup")
    is_unified = (root / "cgroup.controllers").exists()
    group = (root if is_unified else root / "memory") / f"penstock-{os.getpid()}-{id(session)}"
    contenders.configure(session, group, **{
        "memory.max" if is_unified else "memory.limit_in_bytes": MEMORY_ALLOWED})
    session.mounter = session.reader = ("sh", "-c", 'echo $$ >"$0" && exec "$@"',
                                        group / "cgroup.procs")


def without_privilege(session):
    """Has the session's mount made by nobody, who gets a /dev/fuse as distributions set it up."""
    session.mounter = AS_NOBODY
    session.mountpoint.parent.chmod(0o711)
    os.chown(session.mountpoint, NOBODY, NOBODY)
    devices = session.enter_context(Session(session.mountpoint.parent))
    devices.mount("-t", "tmpfs", "tmpfs")
    node = devices.mountpoint / "fuse"
    os.mknod(node, stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    node.chmod(0o666)
    run("mount", "--bind", node, "/dev/fuse")  # in the benchmark's own mount namespace
    session.callback(run, "umount", "--lazy", "/dev/fuse")


def penstock(session, data, kind, build, transport, options, server_arguments):
    handicap, kind = kind.split("-")
    if handicap != "user":
        return contenders.penstock(session, data, kind, build, transport, options, server_arguments)
    without_privilege(session)
    address, reach = serve(session, build, transport, server_arguments,
                           f"{kind}={getattr(data, kind)}")
    os.chown(session.mountpoint.with_suffix(".key"), NOBODY, NOBODY)
    program = shutil.copy(build / "penstock", session.mountpoint.with_suffix(".penstock"))
    session.fuse(program, "mount", f"{address}:/", session.mountpoint, "-f", "-o",
                 f"{reach},{options}".rstrip(","))
    return session.mountpoint / kind


def as_a_user(mount):
    """Only root can widen the kernel's read-ahead, so these peers run as installed."""
    def start(session, data, kind):
        without_privilege(session)
        return mount.start(session, data, kind.removeprefix("user-"))

    return replace(mount, kinds=tuple(f"user-{kind}" for kind in mount.kinds), start=start)


KINDS = "far-drive", "user-drive", "user-tree"
PEERS = [*peer("iperf3", ("far-drive",), unmounted.iperf3),
         *(as_a_user(mount) for mount in contenders.PEERS["tcp"] if mount.name.endswith("-stock"))]
