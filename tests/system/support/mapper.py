"""A drive that can fail in the ways of device mapper. Only the guest has that."""

import contextlib
import os
from pathlib import Path

from .data import SECTOR, write_pattern
from .processes import run


class MappedDrive:
    """Holds the pattern called `name`, and is healthy until told otherwise."""

    def __init__(self, rig, name, size):
        self.name, self.sectors = name, size // SECTOR
        self.below = rig.loop(write_pattern(rig.directory() / name, size))
        self._device = f"{rig.path.name}-{name}"
        self._dmsetup("create", "--uuid", self._device, "--table", self._whole("linear"))
        rig.defer(self._dmsetup, "remove", "--retry")
        self.path = Path("/dev/mapper") / self._device
        self.export = f"{name}={os.path.realpath(self.path)}"

    def _dmsetup(self, verb, *arguments, **how):
        run("dmsetup", verb, self._device, *arguments, **how)

    def _whole(self, target, *arguments):
        return " ".join(map(str, [0, self.sectors, target, self.below, 0, *arguments]))

    def _load(self, *lines):
        self._dmsetup("load", input="\n".join(lines).encode())
        self._dmsetup("resume", "--nolockfs")

    @contextlib.contextmanager
    def _table(self, *lines):
        self._load(*lines)
        try:
            yield
        finally:
            self._load(self._whole("linear"))

    def with_bad_sector(self, offset):
        bad = offset // SECTOR
        return self._table(f"0 {bad} linear {self.below} 0", f"{bad} 1 error",
                           f"{bad + 1} {self.sectors - bad - 1} linear {self.below} {bad + 1}")

    def dead(self):
        return self._table(f"0 {self.sectors} error")

    def flaky(self):
        """Works for a second, fails for a second, and so on."""
        return self._table(self._whole("flakey", 1, 1))

    def slow(self, seconds):
        return self._table(self._whole("delay", int(seconds * 1000)))

    @contextlib.contextmanager
    def hung(self):
        self._dmsetup("suspend", "--nolockfs")
        try:
            yield
        finally:
            self._dmsetup("resume")
