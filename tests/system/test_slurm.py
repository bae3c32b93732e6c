"""The prolog and epilog, under a real Slurm of one node."""

import hashlib

import pytest

from support.data import pattern, write_pattern
from support.machine import MIB, REPOSITORY
from support.sandbox import Sandbox, shown

pytestmark = [pytest.mark.cluster, pytest.mark.host, pytest.mark.time_limit(120)]
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/run
SlurmdSpoolDir=/var/spool/slurmd
ProctrackType=proctrack/linuxproc
CommunicationParameters=NoInAddrAny
NodeName=localhost CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def node(module_rig):
    node = Sandbox(module_rig)
    write_pattern(node / "srv/datasets/file", MIB)
    (node / "etc/slurm/slurm.conf").write_text(SLURM_CONF)
    node.run(shown("deployment.md", "Slurm"), REPOSITORY)
    node.run(f"""
        install {module_rig.programs}/mount.penstock /sbin
        # Without an address besides loopback, Slurm's resolver finds not even that.
        ip address add 192.0.2.1/24 dev lo
        install -d -o munge /run/munge
        runuser -u munge munged
        slurmctld
        slurmd""")
    node.start(f"{module_rig.programs}/penstockd --listen 127.0.0.1 /srv/datasets")
    node.wait_until("sinfo --noheader --format=%T | grep -x idle", timeout=60)
    return node


def assert_clean(node):
    node.wait_until('test -z "$(ls /run/penstock)" && ! pidof mount.penstock')
    node.wait_until("sinfo --noheader --format=%T | grep -x idle")


def test_a_job_reads_from_its_own_mount(node):
    output = node.run("runuser -u nobody -- srun sh -c "
                      "'sha256sum /run/penstock/$SLURM_JOB_ID/datasets/file'")
    assert output.split()[0] == hashlib.sha256(pattern("file", MIB)).hexdigest()
    assert_clean(node)


def test_others_are_kept_out_and_the_epilog_clears_up_after_a_crash(node):
    job = node.run("runuser -u nobody -- sbatch --parsable --output=/dev/null --wrap='sleep 100'")
    file = f"/run/penstock/{job}/datasets/file"
    node.wait_until(f"runuser -u nobody -- test -r {file}")
    assert "denied" in node.run(f"! runuser -u daemon -- cat {file} 2>&1")
    node.run(f"kill -KILL $(pidof mount.penstock); scancel {job}")
    assert_clean(node)
