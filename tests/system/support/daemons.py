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

from .machine import IN_CONTAINER, PATIENCE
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

    @property
    def pid(self):
        return self.process.pid

    def launch(self, is_ready):
        self.expected_status = None
        with open(self.log_path, "ab") as log:
            self.process = self.rig.popen(*self.command, stdout=log, stderr=log, **self.how)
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
        if self.is_running():
            self.signal(signal.SIGCONT)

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


class MountProcesses:
    """The living processes of the mount at `path`, wherever they were started."""

    def __init__(self, path):
        self.word = b"\0" + os.fsencode(path) + b"\0"
        self.last = None

    def _is(self, pid, thread):
        process = Process()
        process.pid = pid
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return self.word in process.proc("cmdline").read_bytes() and process.threads(thread)

    def _having(self, thread):
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return (pid for pid in reversed(pids) if self._is(pid, thread))

    def _find(self, thread):
        return next(self._having(thread), None)

    def all(self):
        return list(self._having("penstock"))

    def serving(self):
        if not (self.last and self._is(self.last, "guard")):
            self.last = self._find("guard")
        return self.last

    def keeper(self):
        return self._find("watch")

    def kill_both(self):
        """At once, as far as either can tell."""
        pids = list(filter(None, [self.keeper(), self.serving()]))
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


class Mount(Daemon):
    """`mount / "name"` is a path on the mount. `process` is its first keeper, and `pid` the process
    that serves it."""

    def __init__(self, rig, source, path, options, **how):
        self.path = path
        self.processes = MountProcesses(path)
        self.may_die = False
        super().__init__(rig, ["penstock", "mount", source, path, "-f", *option_words(options)],
                         **how)

    def __truediv__(self, name):
        return self.path / name

    def start(self):
        self.launch(lambda: mount_entry(self.path) and self.processes.keeper())

    @property
    def pid(self):
        return self.processes.serving() or self.process.pid

    def log(self):
        """Where all mounts are contained, without the warning that any long wait then draws."""
        whole = super().log()
        return re.sub(r".*a caller outside our PID.*\n", "", whole) if IN_CONTAINER else whole

    def kill(self, lingering=False):
        self.may_die, serving = True, Process()
        serving.pid = self.pid
        self.processes.kill_both()
        self.process.kill()
        self.wait(-signal.SIGKILL)
        wait_for(lambda: lingering or serving.has_ended(), "the serving process to end")

    def check(self):
        super().check()
        assert self.may_die or "has died" not in self.log(), self.log()

    def close(self):
        try:
            super().close()
        finally:
            if self.may_die and (keeper := self.processes.keeper()):
                os.kill(keeper, signal.SIGTERM)
                wait_for(lambda: not self.processes.keeper(), "the last keeper to end")

    def crash(self, number=signal.SIGKILL):
        """End the serving process, and wait until there is another."""
        self.may_die = True
        old = wait_for(self.processes.serving, "a serving process")
        os.kill(old, number)
        wait_for(lambda: self.processes.serving() not in (None, old), "a successor")

    def kill_keeper(self):
        """Likewise."""
        self.may_die, self.expected_status = True, -signal.SIGKILL
        old = wait_for(self.processes.keeper, "a keeper")
        os.kill(old, signal.SIGKILL)
        wait_for(lambda: self.processes.keeper() not in (None, old), "another keeper")

    def try_remount(self, **options):
        return self.rig.run("penstock", "remount", self.path, *option_words(options),
                            user=self.how.get("user"), prefix=self.how.get("prefix", ()))

    def remount(self, **options):
        result = self.try_remount(**options)
        assert result.returncode == 0, result.stderr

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
