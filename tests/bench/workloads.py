"""The ways of reading. Each can be timed, and can be run apart from that to check its bytes.

Both methods take a Trial. measure() starts from cold caches and returns a Sample. verify() raises
Failure if the contender's answers differ from the original.
"""
import contextlib
import json
import os
import random
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelerators import MOST, PATTERNS
from machine import (Failure, Session, busy_seconds, bytes_read_by, drop_caches, run, started,
                     touch_huge_pages)

HERE = Path(__file__).resolve().parent
WHOLE_LOAD_SECONDS = 10  # at the most


@dataclass
class Sample:
    seconds: float = 0
    bytes: int = 0
    operations: int = 0
    daemon_cpu: float = 0
    machine_cpu: float = 0
    cat_seconds: float = 0
    accelerators: float = 0
    stream_rate: float = 0  # of one that ran beside it, in bytes a second
    counters: dict = field(default_factory=dict)  # what a mount of Penstock counted meanwhile


@dataclass
class Trial:
    session: Session
    target: Any  # what the contender offers
    original: Path  # the same at its source
    size: int  # of the large file
    load: Path  # load.c, compiled
    python: Path  # that has the libraries of environment.yml
    seconds: float  # for workloads that stop on time


@contextlib.contextmanager
def metered(session):
    """A Sample, which gets the time and the costs of what is done meanwhile."""
    sample, counters = Sample(), session.counters()
    daemon_cpu, machine_cpu, start = session.cpu_seconds(), busy_seconds(), time.monotonic()
    yield sample
    sample.seconds = time.monotonic() - start
    sample.machine_cpu = busy_seconds() - machine_cpu
    sample.daemon_cpu = session.cpu_seconds() - daemon_cpu
    sample.counters = {name: count - counters[name] for name, count in session.counters().items()}


def time_command(trial, command, cwd=None):
    # The kernel refuses to splice or copy_file_range into an appending descriptor, so the command
    # has to read every byte into its own memory.
    with open(os.devnull, "a") as sink:
        drop_caches(2 * trial.size)
        run(command[0], "--version")  # the program itself is not to come from disk
        with metered(trial.session) as sample:
            run(*command, stdout=sink, cwd=cwd)
    return sample


def run_load(trial, command):
    """Of a load that prints "BYTES OPERATIONS SECONDS", the Sample and any further words."""
    with metered(trial.session) as sample:
        size, operations, seconds, *rest = run(*trial.session.reader, *command).split()
    sample.bytes, sample.operations, sample.seconds = int(size), int(operations), float(seconds)
    return sample, *rest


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

    def timed(self, trial, command):
        return run_load(trial, command)[0]

    def read(self, trial, *more):
        command = [*self.command(trial), "--seconds", trial.seconds, *more]
        drop_caches(2 * trial.size)
        return self.timed(trial, command)

    def measure(self, trial):
        return self.read(trial)

    def verify(self, trial):
        self.read(trial, "--original", trial.original)


class WholeLoad(Load):
    """One that speeds up as the cache fills, so that stopping it on time would tell little."""

    def measure(self, trial):
        return self.read(trial, "--seconds", WHOLE_LOAD_SECONDS)


class FioMapping(WholeLoad):
    """fio knows nothing of the original, so load.c checks the bytes in its place."""

    def __init__(self):
        super().__init__("--mmap")

    def measure(self, trial):
        drop_caches(2 * trial.size)
        with metered(trial.session) as sample:
            job, = json.loads(run(
                "fio", "--name=mapping", "--readonly", "--ioengine=mmap", "--rw=read", "--bs=1M",
                "--output-format=json", f"--runtime={WHOLE_LOAD_SECONDS}", f"--size={trial.size}",
                "--filename=" + str(trial.target).replace(":", r"\:")))["jobs"]
        sample.bytes, sample.seconds = job["read"]["io_bytes"], job["read"]["runtime"] / 1e3
        return sample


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
        return [sys.executable, HERE / "seek_and_read.py", trial.target]


class BesideStream(Load):
    """The load, while another process streams the same file over and over."""

    def timed(self, trial, command):
        loop = 'while dd if="$0" of=/dev/null bs=1M iflag=nocache; do :; done'
        with started(["sh", "-c", loop, trial.target], stderr=subprocess.DEVNULL) as stream:
            before, start = bytes_read_by(stream.pid), time.monotonic()
            sample = super().timed(trial, command)
            if stream.poll() is not None:
                raise Failure("the streaming reader failed")
            sample.stream_rate = (bytes_read_by(stream.pid) - before) / (time.monotonic() - start)
        return sample


class Program:
    """One of programs.py. If `warm`, its second run is timed."""

    def __init__(self, name, warm=False, needs_libraries=False):
        self.name, self.warm, self.needs_libraries = name, warm, needs_libraries

    def python(self, trial, path):
        return trial.python if self.needs_libraries else sys.executable

    def command(self, trial, path):
        return [self.python(trial, path), HERE / "programs.py", self.name, path, trial.original,
                "--size", trial.size]

    def measure(self, trial):
        drop_caches(2 * trial.size)
        for _ in range(1 + self.warm):
            sample, _ = run_load(trial, self.command(trial, trial.target))
        return sample

    def verify(self, trial):
        expected, seen = (run(*self.command(trial, path), "--check").split()[-1]
                          for path in (trial.original, trial.target))
        if seen != expected:
            raise Failure("the program read other data than from the original")


class ProgramInEnvironment(Program):
    """Python itself comes from the mount too."""

    def python(self, trial, path):
        return path / "bin/python"


class Accelerators:
    """Doubles their number until they starve. The samples that they then get, divided by what one
    needs to pass, say how many are fed."""

    def __init__(self, name):
        self.name = name

    def measure(self, trial):
        count = 1
        while True:
            drop_caches(2 * trial.size)
            sample, utilisation = run_load(trial, [sys.executable, HERE / "accelerators.py",
                                                   self.name, count, trial.target])
            share = float(utilisation) / PATTERNS[self.name].utilisation
            if share < 1 or count == MOST:
                sample.accelerators = max(count * min(share, 1), count // 2)
                return sample
            count *= 2

    def verify(self, trial):
        run("cmp", trial.target / "0", trial.original / "0")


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
