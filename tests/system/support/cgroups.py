"""Cgroups that limit a program, of whichever version the machine uses. Start a program in one with
prepare=group.enter."""

import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
IS_UNIFIED = (ROOT / "cgroup.controllers").exists()
PERIOD = 100_000


class Group:
    def __init__(self, rig, controller, settings):
        self.path = (ROOT if IS_UNIFIED else ROOT / controller) / (
            f"{rig.path.name}-{rig.unique_path('group').name}")
        handed_down = ROOT / "cgroup.subtree_control"
        if IS_UNIFIED and controller not in handed_down.read_text().split():
            handed_down.write_text(f"+{controller}")
            rig.defer(handed_down.write_text, f"-{controller}")
        self.path.mkdir()
        rig.defer(self.path.rmdir)
        for name, value in settings.items():
            (self.path / f"{controller}.{name}").write_text(str(value))

    def enter(self):
        (self.path / "cgroup.procs").write_text(str(os.getpid()))


class Cgroup(Group):
    """As a container has one. `weight` is cpu.weight, from 1 to 10,000. `quota` is in cores."""

    def __init__(self, rig, weight=100, quota=None):
        limit = quota and int(quota * PERIOD)
        if IS_UNIFIED:
            settings = {"weight": weight, "max": f"{limit or 'max'} {PERIOD}"}
        else:
            settings = {"shares": weight * 1024 // 100, "cfs_period_us": PERIOD,
                        "cfs_quota_us": limit or -1}
        super().__init__(rig, "cpu", settings)


class MemoryCgroup(Group):
    def __init__(self, rig, limit):
        super().__init__(rig, "memory", {"max" if IS_UNIFIED else "limit_in_bytes": limit})


class Throttle(Group):
    """Limits how fast one block device is read."""

    def __init__(self, rig, device, bytes_per_second):
        number = os.stat(device).st_rdev
        drive = f"{os.major(number)}:{os.minor(number)}"
        if IS_UNIFIED:
            super().__init__(rig, "io", {"max": f"{drive} rbps={bytes_per_second}"})
        else:
            super().__init__(rig, "blkio",
                             {"throttle.read_bps_device": f"{drive} {bytes_per_second}"})
