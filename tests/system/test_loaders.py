"""Each loader in examples/loaders/ prints the same on the mount as on the server's disk.

The heavy ones run under PENSTOCK_LOADER_PYTHON, which has the libraries of environment.yml there.
"""

import os
import sys
from pathlib import Path

import pytest

from support.data import write_pattern
from support.machine import MIB, REPOSITORY, scaled
from support.processes import run

pytestmark = pytest.mark.one_kernel

LOADERS = REPOSITORY / "examples/loaders"
PYTHON = os.environ.get("PENSTOCK_LOADER_PYTHON") or sys.executable


@pytest.fixture(scope="module")
def source(module_rig):
    return write_pattern(module_rig.path / "data/tokens", scaled(64, 4) * MIB).parent


@pytest.fixture(scope="module")
def mount(module_rig, source):
    return module_rig.share(source, source / "tokens")


@pytest.fixture(scope="module")
def datasets(source):
    run(PYTHON, "-P", Path(__file__).parent / "support/make_datasets.py", source)


def test_numpy_memmap_on_a_file_and_on_a_drive(source, mount):
    # One interpreter for all three, since numpy is slow to import in the guest.
    script = "import sys, numpy_memmap\nfor path in sys.argv[1:]: numpy_memmap.main(path)"
    outputs = run(sys.executable, "-Bc", script, source / "tokens", mount / "data/tokens",
                  mount / "tokens", cwd=LOADERS).splitlines()
    assert outputs == outputs[:1] * 3
    assert outputs[0].startswith("320 slices")


@pytest.mark.heavy
@pytest.mark.time_limit(300)
@pytest.mark.parametrize("command, count", [
    ("image_folder.py images", "400 images"), ("tar_shards.py shards", "400 samples"),
    ("numpy_memmap.py tokens", "320 slices"),
    ("safetensors_weights.py model.safetensors", "32 tensors"),
    ("parquet_columns.py table id label", "400000 rows"),
    ("hdf5_samples.py volumes.h5 scans", "500 rows")])
def test_a_loader(source, mount, datasets, command, count):
    script, *arguments = command.split()
    here, there = (run(PYTHON, LOADERS / script, *arguments, cwd=root)
                   for root in (source, mount / "data"))
    assert there == here
    assert count in there
