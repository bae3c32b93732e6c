"""The README's first commands."""

import os
import re

import pytest

from support.daemons import free_port
from support.machine import REPOSITORY
from support.processes import run

pytestmark = [pytest.mark.install, pytest.mark.host, pytest.mark.time_limit(300)]


@pytest.mark.parametrize("arguments", [[], ["--rdma"]], ids=["tcp", "rdma"])
def test_the_quickstart(arguments):
    output = run(REPOSITORY / "examples/quickstart.sh", *arguments, timeout=280,
                 env={**os.environ, "PENSTOCK_PORT": str(free_port())})
    assert output.count(" matches") == 8
    assert re.search(r"MiB at \d+ MB/s", output)
