"""The ways of reading. Each can be timed, and can be run apart from that to check its bytes.

Both methods take a Trial. measure() starts from cold caches and returns a Sample. verify() raises
Failure if the contender's answers differ from the original.
"""
import contextlib
import os
import random
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from machine import Failure, Session, busy_seconds, drop_caches, run, started, touch_huge_pages

WHOLE_LOAD_SECONDS = 10  # at the most


@dataclass
class Sample:
    seconds: float
    bytes: int = 0
    operations: int = 0
    daemon_cpu: float = 0
    machine_cpu: float = 0
    cat_seconds: float = 0


@dataclass
class Trial:
    session: Session
    target: Any  # what the contender offers
    original: Path  # the same at its source
    size: int  # of the large file
    load: Path  # load.c, compiled
    seconds: float  # for workloads that stop on time


def time_command(trial, command, cwd=None):
    # The kernel refuses to splice or copy_file_range into an appending descriptor, so the command
    # has to read every byte into its own memory.
    with open(os.devnull, "a") as sink:
        drop_caches(2 * trial.size)
        run(command[0], "--version")  # the program itself is not to come from disk
        daemon_cpu, machine_cpu = trial.session.cpu_seconds(), busy_seconds()
        start = time.monotonic()
        run(*command, stdout=sink, cwd=cwd)
        return Sample(time.monotonic() - start, machine_cpu=busy_seconds() - machine_cpu,
                      daemon_cpu=trial.session.cpu_seconds() - daemon_cpu)


class Stream:
    """A command that copies the whole file, named at {}, to its output."""

    def __init__(self, line):
        self.line = line

    def command(self, trial):
        return [word.format(trial.target) for word in self.line.split()]

    def measure(self, trial):
        sample = time_command(trial, self.command(trial))
        sample.bytes = trial.size
        return sample

    def verify(self, trial):
        drop_caches()
        run("bash", "-o", "pipefail", "-c", f'{shlex.join(self.command(trial))} | cmp - "$0"',
            trial.original)


class Walk:
    """A command that lists the present folder and all below it."""

    def __init__(self, line):
        self.command = line.split()

    def measure(self, trial):
        sample = time_command(trial, self.command, cwd=trial.target)
        sample.operations = sum(len(folders + files)
                                for _, folders, files in os.walk(trial.original))
        return sample

    def verify(self, trial):
        seen, expected = (sorted(run("find", "-type", "f", "-printf", r"%p:%s\n", cwd=top).split())
                          for top in (trial.target, trial.original))
        if seen != expected:
            raise Failure("the names or sizes differ from the original's")


class Load:
    """load.c with these arguments. It keeps its own time."""

    def __init__(self, arguments=""):
        self.arguments = arguments.split()

    def command(self, trial):
        return [trial.load, *self.arguments, trial.target]

    def company(self, trial):
        """What else runs meanwhile."""
        return contextlib.nullcontext()

    def read(self, trial, *more):
        command = [*self.command(trial), "--seconds", trial.seconds, *more]
        drop_caches(2 * trial.size)
        with self.company(trial):
            before = trial.session.cpu_seconds()
            size, operations, seconds = run(*command).split()
            daemon_cpu = trial.session.cpu_seconds() - before
        return Sample(float(seconds), int(size), int(operations), daemon_cpu)

    def measure(self, trial):
        return self.read(trial)

    def verify(self, trial):
        self.read(trial, "--original", trial.original)


class WholeLoad(Load):
    """One that speeds up as the cache fills, so that stopping it on time would tell little."""

    def measure(self, trial):
        return self.read(trial, "--seconds", WHOLE_LOAD_SECONDS)


class MappedTogether(WholeLoad):
    """Processes that each map all of the file and touch every page. Its bytes count once."""

    def __init__(self, readers):
        super().__init__(f"--mmap --together --touch 4096 --readers {readers}")
        self.readers = readers

    def measure(self, trial):
        sample = super().measure(trial)
        sample.bytes //= self.readers
        sample.cat_seconds = Stream("cat {}").measure(trial).seconds * sample.bytes / trial.size
        return sample


class ShuffledFiles(Load):
    def command(self, trial):
        names = run("find", "-type", "f", "-printf", r"%P\n", cwd=trial.original).split()
        random.shuffle(names)
        return [*super().command(trial), *names[:50_000]]  # what a command line holds


class PythonSeeks(Load):
    def command(self, trial):
        return [sys.executable, Path(__file__).with_name("seek_and_read.py"), trial.target]


class BesideStream(Load):
    """The load, while another process streams the same file over and over."""

    @contextlib.contextmanager
    def company(self, trial):
        loop = 'while dd if="$0" of=/dev/null bs=1M iflag=nocache; do :; done'
        with started(["sh", "-c", loop, trial.target], stderr=subprocess.DEVNULL) as stream:
            yield
            if stream.poll() is not None:
                raise Failure("the streaming reader failed")


class Transfer:
    """No mount: the contender does the transfer itself, and checks what it can of it."""

    def measure(self, trial):
        drop_caches(2 * trial.size)
        touch_huge_pages(trial.size)
        return trial.target()

    def verify(self, trial):
        trial.target()


class TransferOrLoad:
    """A transfer, beside this workload on the contenders that offer a mount instead."""

    def __init__(self, load):
        self.load = load

    def chosen(self, trial):
        return Transfer() if callable(trial.target) else self.load

    def measure(self, trial):
        return self.chosen(trial).measure(trial)

    def verify(self, trial):
        self.chosen(trial).verify(trial)
