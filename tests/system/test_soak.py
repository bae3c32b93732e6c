"""The quick form of soak.py."""

from soak import FAULTS, Soak
from support.machine import scaled


def test_readers_outlive_every_kind_of_fault(rig):
    soak = Soak(rig, seed=1, pause=scaled(0.01, 0.1))
    soak.run(len(FAULTS))
    soak.check()
