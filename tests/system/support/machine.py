"""Where the suite runs: on the host over TCP, or in the guest over RDMA."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "penstock"
BUILD = REPOSITORY / os.environ.get("PENSTOCK_BUILD", "build")

IN_GUEST = "PENSTOCK_RDMA_ADDRESSES" in os.environ
ADDRESSES = os.environ.get("PENSTOCK_RDMA_ADDRESSES", "127.0.0.1 127.0.0.2").split()
ADDRESS = ADDRESSES[0]
TRANSPORT = "rdma" if IN_GUEST else "tcp"
# Every rig.mount() runs in a PID namespace of its own, where it cannot see its callers.
IN_CONTAINER = os.environ.get("PENSTOCK_CONTAINER") == "1"
NVME = os.environ.get("PENSTOCK_NVME", "").split()

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def scaled(host, guest):
    """Pick a size or a count. The emulated guest is about twenty times slower."""
    return guest if IN_GUEST else host


# How long to wait, in seconds, for something that should happen at once.
PATIENCE = scaled(10, 30)


def is_sanitized():
    program = (BUILD / "penstockd").read_bytes()
    return b"__asan_init" in program or b"__tsan_init" in program
