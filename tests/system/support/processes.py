"""Running tools and forked functions, and what /proc says about a process."""

import contextlib
import faulthandler
import itertools
import multiprocessing
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from .machine import KIB, PATIENCE

# io_uring counts locked memory for each user, and gives it back only some time after an exit.
unused_users = itertools.count(100000 + os.getpid() * 100)


def run(*command, text=True, **arguments):
    """Run a tool that must succeed, and return its output."""
    __tracebackhide__ = True
    result = subprocess.run([os.fspath(word) for word in command], capture_output=True,
                            **arguments)
    if result.returncode:
        pytest.fail(f"{command} exited with {result.returncode}: "
                    f"{os.fsdecode(result.stderr + result.stdout[-2000:])}")
    return os.fsdecode(result.stdout) if text else result.stdout


def confine(user=None, limits=None, *steps):
    """Make a preexec_fn that sets {resource: limit}, calls the steps and becomes `user`."""
    def enter():
        for kind, limit in (limits or {}).items():
            resource.setrlimit(kind, (limit, limit))
        for step in steps:
            step()
        if user is not None:
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)

    # Without a preexec_fn, subprocess uses vfork, which is far cheaper in the guest.
    return enter if user is not None or limits or steps else None


@contextlib.contextmanager
def acting_as(user, group):
    """Have the kernel check this process's file accesses as those of another user."""
    groups = os.getgroups()
    os.setgroups([])
    os.setegid(group)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


class Process:
    """A view of /proc/PID."""

    pid = None

    def proc(self, name):
        return Path(f"/proc/{self.pid}/{name}")

    def signal(self, number):
        os.kill(self.pid, number)

    def _stat(self, name="stat"):
        return self.proc(name).read_text().rpartition(")")[2].split()

    def state(self):
        return self._stat()[0]

    def has_ended(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return self.state() == "Z" and len(self.threads()) == 1
        return True

    def is_asleep(self):
        return all(self._stat(f"task/{thread}/stat")[0] == "S" for thread in self.threads())

    def is_stopped(self):
        return all(self._stat(f"task/{thread}/stat")[0] == "T" for thread in self.threads())

    def cpu_seconds(self):
        """The time that the living threads have run, to the nanosecond."""
        return sum(int(self.proc(f"task/{thread}/schedstat").read_text().split()[0])
                   for thread in self.threads()) / 1e9

    def memory(self, field="VmRSS", source="status"):
        """In bytes. VmHWM is the peak."""
        return int(re.search(rf"^{field}:\s*(\d+)", self.proc(source).read_text(), re.M)[1]) * KIB

    def own_memory(self):
        """Without the pages of files, but with a mount's tables, which are shared memory."""
        return self.memory("RssAnon") + self.memory("RssShmem")

    def descriptors(self):
        return len(os.listdir(self.proc("fd")))

    def threads(self, prefix=""):
        """The ids of the threads whose names start with `prefix`."""
        found = []
        for task in self.proc("task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text().startswith(prefix):
                    found.append(int(task.name))
        return found


class Forked(Process):
    """A function in a child process, which costs much less than starting an interpreter."""

    def __init__(self, function, *arguments):
        self._outcome, sender = multiprocessing.Pipe(duplex=False)

        def main():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            faulthandler.disable()
            try:
                sender.send((function(*arguments), None))
            except OSError as error:
                sender.send((None, error))
            except BaseException as error:  # pytest's own exceptions cannot be pickled
                sender.send((None, AssertionError(f"in the child: {error!r}")))

        self._process = multiprocessing.get_context("fork").Process(target=main)
        self._process.start()
        self.pid = self._process.pid
        sender.close()

    def result(self, timeout=PATIENCE):
        """Return what the function returned, or raise what it raised."""
        assert self._outcome.poll(timeout), f"the child gave no result in {timeout} s"
        try:
            value, error = self._outcome.recv()
        except EOFError:
            value, error = None, AssertionError(f"the child ended with {self.wait()}")
        if error:
            raise error
        return value

    def check(self):
        """Fail if the child has raised an error that nobody has seen, or has crashed."""
        with contextlib.suppress(EOFError):
            if self._outcome.poll() and (error := self._outcome.recv()[1]):
                raise error
        assert self.wait(0) in (None, 0, -signal.SIGKILL), "the child crashed"

    def wait(self, timeout=PATIENCE):
        """The exit status, minus the fatal signal, or None while the child lives."""
        self._process.join(timeout)
        return self._process.exitcode

    def kill(self):
        self._process.kill()
