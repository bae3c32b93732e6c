"""The quick form of soak.py."""

import pytest

from soak import FAULTS, MOUNT_FAULTS, SAMPLES_FOR_A_TREND, Soak
from support.machine import scaled


@pytest.mark.parametrize("faults", [FAULTS, MOUNT_FAULTS], ids=["server", "mount"])
def test_readers_outlive_every_kind_of_fault(rig, faults):
    soak = Soak(rig, seed=1, pause=scaled(0.01, 0.1))
    soak.run(len(faults), faults)
    soak.check()


@pytest.mark.host
@pytest.mark.unsanitized
@pytest.mark.time_limit(120)
def test_a_mount_does_not_grow_with_the_restarts_of_its_server(rig):
    soak = Soak(rig, seed=1, pause=0.01)
    for _ in range(SAMPLES_FOR_A_TREND):
        soak.inflict("kill", 0)
    for reader in soak.readers:
        reader.finish()
    soak.check()
    soak.check_for_leaks("mount")
