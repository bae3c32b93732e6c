"""A running penstockd and a running mount. A Rig makes both, and judges how they ended."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from .machine import PATIENCE
from .namespaces import libc
from .processes import Process
from .waiting import wait_for

MNT_FORCE, MNT_DETACH = 1, 2
# Below the ephemeral range, so that no client takes a server's port while it restarts.
PORT_BLOCKS = range(12000, 32000, 400)


@functools.cache
def own_ports():
    """Claim a block of ports until this process ends. The claim is an abstract socket, which
    every run that shares our network sees."""
    claim = socket.socket(socket.AF_UNIX)
    for first in PORT_BLOCKS:
        with contextlib.suppress(OSError):
            claim.bind(f"\0penstock-test-ports-{first}")
            claim.detach()
            return itertools.cycle(range(first, first + PORT_BLOCKS.step))
    raise AssertionError("other runs have claimed every block of ports")


def free_port():
    for port in itertools.islice(own_ports(), PORT_BLOCKS.step):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            return port
    raise AssertionError("every port of our block is in use")


def mount_entry(path):
    """The (source, type, options) of what is mounted on `path`, or None."""
    wanted = os.fsencode(path).replace(b" ", rb"\040")
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        source, target, kind, options = line.split(b" ")[:4]
        if target == wanted:
            return os.fsdecode(source), kind.decode(), os.fsdecode(options).split(",")
    return None


def unmount(path, flags=0):
    if libc.umount2(os.fsencode(path), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def host_name(address):
    return f"[{address}]" if ":" in address else address


def option_words(options):
    """-o and its argument. True makes a bare option, a list repeats one, None omits it."""
    words = [name if value is True else f"{name}={value}"
             for name, values in options.items()
             for value in (values if isinstance(values, list) else [values]) if value is not None]
    return ["-o", ",".join(words)] if words else []


class Daemon(Process):
    """A program of ours in the foreground, with its output in a file."""

    def __init__(self, rig, command, **how):
        self.rig, self.command, self.how = rig, command, how
        self.log_path = rig.unique_path(f"{command[0]}.log")
        self.process = None
        self.expected_status = None

    def launch(self, is_ready):
        self.expected_status = None
        with open(self.log_path, "ab") as log:
            self.process = self.rig.popen(*self.command, stdout=log, stderr=log, **self.how)
        self.pid = self.process.pid
        wait_for(lambda: is_ready() or not self.is_running(), f"{self.command[0]} to start")
        if not is_ready():
            self.expected_status = self.process.returncode
            raise AssertionError(f"{self.command[0]} did not start: {self.log()}")

    def _has_printed_all(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return not self.is_running() or all(
                self._stat(f"task/{thread}/stat")[0] in "STZ" for thread in self.threads("log"))
        return True

    def log(self):
        """All that it has logged, over all its starts."""
        wait_for(self._has_printed_all, "the log's thread")
        return self.log_path.read_text(errors="replace")

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def wait(self, status=0):
        """Wait for it to end by itself, with `status`."""
        self.expected_status = status
        assert self.process.wait(PATIENCE) == status, self.log()

    def stop(self):
        # In this order, since a SIGCONT during LeakSanitizer's check at exit hangs it.
        self.thaw()
        self.signal(signal.SIGTERM)
        self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait(-signal.SIGKILL)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        wait_for(self.is_stopped, f"{self.command[0]} to freeze")

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    @contextlib.contextmanager
    def hanging(self, call, path):
        """In the body, this system call hangs on `path`. Yields a function that waits for that."""
        trace = self.rig.unique_path("trace")
        tracer = self.rig.spawn("strace", "-f", "-p", self.pid, "-P", path, "-o", trace, "-e", call,
                                "-e", f"inject={call}:delay_enter=600s", stderr=subprocess.PIPE)
        try:
            assert b"attached" in tracer.stderr.readline()
            yield lambda: wait_for(lambda: f"{call}(" in trace.read_text(), f"a {call} of {path}")
        finally:
            tracer.kill()
            tracer.communicate()

    def check(self):
        """Fail if it has ended without the test asking for that."""
        if self.process and not self.is_running() and self.expected_status is None:
            self.expected_status = self.process.returncode
            raise AssertionError(f"{self.command[0]} ended with {self.process.returncode}")

    def close(self):
        try:
            self.check()
            if self.is_running():
                self.stop()
        finally:
            if self.is_running():
                self.kill()


class Server(Daemon):
    transport = None

    def __init__(self, rig, arguments, address, port, key, **how):
        self.address, self.port, self.key = address, port, key
        flags = {"--listen": address, "--port": port, "--key": key}
        words = [word for flag in flags.items() if flag[1] is not None for word in flag]
        super().__init__(rig, ["penstockd", *words, *arguments], **how)

    def start(self):
        """Start serving; after stop() or kill(), again on the same port."""
        earlier = len(self.log()) if self.process else 0
        self.launch(lambda: "listening on" in self.log()[earlier:])

    def ring_buffers(self):
        """The (address, size) of each buffer that is registered with io_uring."""
        found = []
        for descriptor in self.proc("fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found += re.findall(r"^ *\d+: (0x\w+)/(\d+)$", descriptor.read_text(), re.M)
        return sorted((int(address, 16), int(size)) for address, size in found)

    @contextlib.contextmanager
    def dead(self):
        self.kill()
        yield
        self.start()


class Mount(Daemon):
    """`mount / "name"` is a path on the mount."""

    def __init__(self, rig, source, path, options, **how):
        self.path = path
        super().__init__(rig, ["penstock", "mount", source, path, "-f", *option_words(options)],
                         **how)

    def __truediv__(self, name):
        return self.path / name

    def start(self):
        self.launch(lambda: mount_entry(self.path))

    def stats(self):
        return self.rig.stats(self.path, user=self.how.get("user"))

    def counter(self, name):
        return self.stats()["counters"][name]

    @contextlib.contextmanager
    def counting(self):
        """Yield a dictionary that, after the body, holds how much each counter grew."""
        growth, before = {}, self.stats()["counters"]
        yield growth
        growth.update({name: value - before[name]
                       for name, value in self.stats()["counters"].items()})

    def unmount(self):
        unmount(self.path)
        self.wait()
