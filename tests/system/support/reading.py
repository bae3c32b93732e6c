"""Running penstock cat, ls and bench, and servers of streams."""

import os
import resource
import select
import subprocess

from .machine import MIB, PATIENCE, TRANSPORT
from .processes import Process

NOBODY = 65534
SMALL = "--workers", 1, "--memory", "8M"  # a server that starts quickly in the guest
USUAL_MEMLOCK = {resource.RLIMIT_MEMLOCK: 8 * MIB}


def arguments(rig, server, path, **options):
    """The transport is named, so that none is taken silently and none is explained."""
    options.setdefault("transport", server.transport or TRANSPORT)
    return rig.client_arguments(server, path, **options)


def as_nobody(rig, server):
    """The options, and the way to start, of a user with no privilege and the usual limit."""
    return {"key": rig.new_key(NOBODY, server.key)}, {"user": NOBODY, "limits": USUAL_MEMLOCK}


class Running(Process):
    """A program of ours with pipes on its output."""

    def __init__(self, rig, *command, **how):
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0, **how}
        self.process = rig.adopt(rig.popen(*command, **how))
        self.pid = self.process.pid

    def read(self, length):
        """Exactly this much of its output."""
        data = b""
        while len(data) < length:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "no output"
            piece = os.read(self.process.stdout.fileno(), length - len(data))
            assert piece, self.finish()
            data += piece
        return data

    def finish(self):
        """Its status, the rest of its output, and its messages."""
        output, errors = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, output, (errors or b"").decode(errors="replace")


def start_cat(rig, server, path, *flags, how=None, **options):
    return Running(rig, "penstock", "cat", *arguments(rig, server, path, **options), *flags,
                   **how or {})
