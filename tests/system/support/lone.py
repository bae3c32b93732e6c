"""A Rig for a program that runs without pytest."""

import contextlib
import os
import shutil
import signal
import sys

from .machine import BUILD
from .namespaces import keep_mounts_private
from .rig import Rig


@contextlib.contextmanager
def lone_rig():
    if os.geteuid():
        sys.exit("this mounts file systems and loop devices: run it as root")
    if not (BUILD / "penstockd").exists():
        sys.exit(f"no penstockd in {BUILD}: build it, or set PENSTOCK_BUILD")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep_mounts_private()
    with Rig(os.environ.get("TMPDIR", "/var/tmp"), None) as rig:
        rig.admit_containers()
        rig.programs = rig.path
        for program in "penstock", "penstockd":
            shutil.copy(BUILD / program, rig.path)
        yield rig
        rig.logs = str  # they are of interest only after a failure
