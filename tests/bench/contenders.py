"""Who is measured, and how each is started.

A contender's start(session, data, kind) returns what rows of that kind work on: for "drive" the
path of the drive, for "tree" the path of the tree. For a kind without a mount, such as "wire", it
returns a function that does one transfer and gives a Sample.
"""
import itertools
import json
import os
import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

from data import MIB
from machine import rdma_listens, run, set_read_ahead, tcp_listens, wait_for
from workloads import Sample

NFS_RDMA_PORT = 20049
BARE_FUSE = "tests/bench/bare-fuse"  # in a build folder
BARE_REMOTE = "tests/bench/bare-remote"
TUNED_READ_AHEAD, PENSTOCK_READ_AHEAD = 4096, 256  # KiB
ports = itertools.count(21000)


@dataclass(frozen=True)
class Contender:
    """One family is one program; its members differ in their settings."""
    name: str
    family: str
    kinds: tuple
    start: Callable
    role: str = "peer"  # or "product"; or "reference" or "limit", for the rows that name them
    has_the_data: bool = True


def rdma_address():
    return os.environ["PENSTOCK_RDMA_ADDRESSES"].split()[0]


def mounted_tree(session, kind, tuned):
    """A peer that serves only files stands in for a drive with the file of the same bytes."""
    if tuned:
        set_read_ahead(session.mountpoint.stat().st_dev, TUNED_READ_AHEAD)
    return session.mountpoint / "large" if kind == "drive" else session.mountpoint


def serve(session, build, transport, server_arguments, export, feeder=()):
    """Starts penstockd. Returns its address, and the options that reach it."""
    bound, dialled = [rdma_address()] * 2 if transport == "rdma" else (session.bound,
                                                                       session.dialled)
    port = next(ports)
    listens = rdma_listens if transport == "rdma" else tcp_listens
    key = session.mountpoint.with_suffix(".key")
    run(build / "penstock", "keygen", key)
    session.callback(key.unlink)
    session.daemon(*feeder, build / "penstockd", "--listen", bound, "--port", port, "--key", key,
                   *["--alias", dialled] * (dialled != bound), *shlex.split(server_arguments),
                   export, ready=partial(listens, port))
    return dialled, f"port={port},key={key},transport={transport}"


def penstock(session, data, kind, build, transport, options, server_arguments):
    def stats(*target):
        return json.loads(run(build / "penstock", "stats", *target, "--json"))

    address, reach = serve(session, build, transport, server_arguments,
                           f"{kind}={getattr(data, kind)}")
    session.fuse(build / "penstock", "mount", f"{address}:/", session.mountpoint, "-f", "-o",
                 ",".join(filter(None, [reach, session.options, options])))
    session.counters = lambda: stats(session.mountpoint)["counters"]
    session.may_keep_data = data.size <= stats(f"{address}:/", "-o", reach)["memory"]
    return session.mountpoint / kind


def bare_fuse(session, data, kind, build):
    """It makes up its files, so it needs no server."""
    session.fuse(build / BARE_FUSE, 1, session.mountpoint)
    return session.mountpoint


def bare_remote(session, data, kind, build, way):
    session.fuse(build / BARE_REMOTE, way, data.tree, session.bound, session.dialled,
                 session.mountpoint)
    set_read_ahead(session.mountpoint.stat().st_dev, PENSTOCK_READ_AHEAD)
    session.may_keep_data = True  # it would not notice that the kernel has dropped its pages
    return session.mountpoint


def local(session, data, kind):
    return getattr(data, kind)


def nbdkit(session, data):
    port = next(ports)
    session.daemon("nbdkit", "-f", "-r", "-i", session.bound, "-p", port, "file", data.drive,
                   ready=partial(tcp_listens, port))
    return f"nbd://{session.dialled}:{port}"


def nbdfuse(session, data, kind, tuned):
    session.fuse("nbdfuse", "-r", session.mountpoint / "large", nbdkit(session, data))
    return mounted_tree(session, kind, tuned)


def sshfs(session, data, kind, tuned):
    """Straight to sftp-server, with no encryption to slow it."""
    port = next(ports)
    session.daemon("socat", f"TCP-LISTEN:{port},bind={session.bound},fork,nodelay",
                   "EXEC:/usr/lib/openssh/sftp-server -R,nofork", ready=partial(tcp_listens, port))
    session.fuse("sshfs", "-f", f"{session.dialled}:{data.tree}", session.mountpoint, "-o",
                 f"ro,directport={port},max_conns={2 if tuned else 1}")
    return mounted_tree(session, kind, tuned)


def rclone(session, data, kind):
    """Over HTTP, which opens files far faster than its WebDAV does. Never tuned: more read-ahead
    slows it many times over."""
    port = next(ports)
    program = "rclone", "--config", "", "--read-only", "--no-checksum"
    session.daemon(*program, "serve", "http", "--copy-links", "--addr", f"{session.bound}:{port}",
                   data.tree, ready=partial(tcp_listens, port))
    session.fuse(*program, "mount", "--file-perms", "0777", "--http-url",
                 f"http://{session.dialled}:{port}", ":http:", session.mountpoint)
    return mounted_tree(session, kind, tuned=False)


def configure(session, folder, **attributes):
    folder.mkdir()
    session.callback(folder.rmdir)
    for name, value in attributes.items():
        (folder / name).write_text(str(value))


def nvme_over_fabrics(session, data, kind, tuned):
    port = next(ports)
    name = f"bench{port}"
    run("modprobe", "-a", "nvmet-rdma", "nvme-rdma")
    subsystem = Path("/sys/kernel/config/nvmet/subsystems", name)
    listener = Path("/sys/kernel/config/nvmet/ports", str(port))
    configure(session, subsystem, attr_allow_any_host=1, attr_serial=name)
    configure(session, subsystem / "namespaces/1", device_path=data.drive, enable=1)
    configure(session, listener, addr_trtype="rdma", addr_adrfam="ipv4",
              addr_traddr=rdma_address(), addr_trsvcid=port)
    (listener / "subsystems" / name).symlink_to(subsystem)
    session.callback((listener / "subsystems" / name).unlink)

    def attached():
        return [Path("/dev", serial.parts[3])
                for serial in Path("/sys/block").glob("nvme*/device/serial")
                if serial.read_text().strip() == name and Path("/dev", serial.parts[3]).exists()]

    run("nvme", "connect", "-t", "rdma", "-a", rdma_address(), "-s", port, "-n", name)
    session.callback(run, "nvme", "disconnect", "-n", name)
    device, = wait_for(attached, "the NVMe over Fabrics drive did not appear")
    if tuned:
        set_read_ahead(device.stat().st_rdev, TUNED_READ_AHEAD)
    return device


def nfs_over_rdma(session, data, kind, tuned):
    """The kernel has one server, so it is left running until the guest ends."""
    share = f"{rdma_address()}:{data.tree}"
    if not rdma_listens(NFS_RDMA_PORT):
        run("modprobe", "-a", "nfsd", "rpcrdma")
        run("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
        run("rpcbind")
        run("exportfs", "-i", "-o", "ro,insecure,no_root_squash,no_subtree_check,fsid=1", share)
        run("rpc.mountd", "--no-nfs-version", "4")
        run("rpc.nfsd", "--no-nfs-version", "4", f"--rdma={NFS_RDMA_PORT}", 8)
    session.mount("-t", "nfs", "-o", f"ro,vers=3,nolock,nosharecache,rdma,port={NFS_RDMA_PORT}",
                  share)
    return mounted_tree(session, kind, tuned)


def ib_write_bw(session, data, kind):
    def transfer():
        port = next(ports)
        command = "ib_write_bw", "-R", "-d", "rxe0", "-p", port, "-s", MIB, "-n", data.size // MIB
        session.daemon(*command, ready=partial(rdma_listens, port))
        figures = run(*command, "--report_gbits", "--output=bandwidth", rdma_address())
        return Sample(bytes=data.size, seconds=data.size * 8 / (float(figures) * 1e9))
    return transfer


def peer(family, kinds, start):
    """A peer runs both as installed and tuned, since neither wins every row."""
    return [Contender(f"{family}-{'tuned' if tuned else 'stock'}", family, kinds,
                      partial(start, tuned=tuned)) for tuned in (False, True)]


BOTH = "drive", "tree"
PEERS = {
    "tcp": [*peer("nbdfuse", ("drive",), nbdfuse), *peer("sshfs", BOTH, sshfs),
            Contender("rclone", "rclone", ("tree",), rclone)],
    "rdma": [*peer("nvme-of", ("drive",), nvme_over_fabrics), *peer("nfs", BOTH, nfs_over_rdma),
             Contender("ib_write_bw", "ib_write_bw", ("wire",), ib_write_bw)],
}


def references(build):
    return [Contender("local", "local", BOTH, local, "reference"),
            Contender("bare-fuse", "bare-fuse", ("tree",), partial(bare_fuse, build=build),
                      "reference", has_the_data=False)]


def limits(build):
    return [Contender(f"bare-{way}", "bare", ("tree",), partial(bare_remote, build=build, way=way),
                      "limit") for way in ("stream", "store")]


def products(transport, builds, option_sets, server_arguments, kinds=BOTH, start=penstock):
    """Penstock once for each build with each set of mount options."""
    for build, options in itertools.product(builds, option_sets):
        name = " ".join(filter(None, ["penstock", str(build) * (len(builds) > 1), options]))
        yield Contender(name, "penstock", kinds, role="product", start=partial(
            start, build=build.resolve(), transport=transport, options=options,
            server_arguments=server_arguments))
