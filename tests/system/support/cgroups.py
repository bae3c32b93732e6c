"""A CPU cgroup, as a container has one, of whichever version the machine uses."""

import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
PERIOD = 100_000


class Cgroup:
    """`weight` is cpu.weight, from 1 to 10,000. `quota` is in cores. Start a program in it with
    prepare=group.enter."""

    def __init__(self, rig, weight=100, quota=None):
        is_unified = (ROOT / "cgroup.controllers").exists()
        self.path = (ROOT if is_unified else ROOT / "cpu") / (
            f"{rig.path.name}-{rig.unique_path('group').name}")
        handed_down = ROOT / "cgroup.subtree_control"
        if is_unified and "cpu" not in handed_down.read_text().split():
            handed_down.write_text("+cpu")
            rig.defer(handed_down.write_text, "-cpu")
        self.path.mkdir()
        rig.defer(self.path.rmdir)

        limit = quota and int(quota * PERIOD)
        if is_unified:
            settings = {"weight": weight, "max": f"{limit or 'max'} {PERIOD}"}
        else:
            settings = {"shares": weight * 1024 // 100, "cfs_period_us": PERIOD,
                        "cfs_quota_us": limit or -1}
        for name, value in settings.items():
            (self.path / f"cpu.{name}").write_text(str(value))

    def enter(self):
        (self.path / "cgroup.procs").write_text(str(os.getpid()))
