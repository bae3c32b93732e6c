"""A machine within this one, to install things on. All that runs or is mounted there ends with it.
"""

import re
import subprocess
from pathlib import Path

from .machine import REPOSITORY
from .processes import run
from .waiting import wait_for

# Changes stay in memory. Copies of this machine's mounts would keep their clients from ending.
OVERLAYS = """
    umount --all --lazy --types fuse.penstock
    mount -t tmpfs -o mode=755 tmpfs /run
    for folder in /usr /etc /var/cache /var/lib /var/log /var/spool; do
        mkdir -p /run/changes$folder/upper /run/changes$folder/work
        mount -t overlay overlay $folder -o lowerdir=$folder \
            -o upperdir=/run/changes$folder/upper,workdir=/run/changes$folder/work
    done
    for folder in /dev/shm /mnt /srv; do mount -t tmpfs -o mode=755 tmpfs $folder; done
    echo 127.0.0.1 storage1 | cat - /etc/hosts >/run/hosts
    mount --bind /run/hosts /etc/hosts
    hostname localhost
"""
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
               "LANG": "C.UTF-8", "HOME": "/run"}


class Sandbox:
    def __init__(self, rig, setup=OVERLAYS + "ip link set lo up", init="tini sleep infinity",
                 namespaces=("--net",)):
        self.rig, self.namespaces = rig, ["--mount", "--pid", "--uts", *namespaces]
        keeper = subprocess.Popen(
            ["unshare", *self.namespaces, "--mount-proc", "--kill-child", "sh", "-ec",
             f"{setup}\nmount --make-rshared /\necho ready\nexec {init} >/dev/null"],
            stdout=subprocess.PIPE, env=ENVIRONMENT)
        rig.defer(keeper.wait)
        rig.defer(keeper.kill)
        assert keeper.stdout.readline() == b"ready\n"
        self.pid = int(Path(f"/proc/{keeper.pid}/task/{keeper.pid}/children").read_text())

    def __truediv__(self, path):
        return Path(f"/proc/{self.pid}/root/{path}")

    def _command(self, script, cwd):
        return ["nsenter", f"--target={self.pid}", *self.namespaces, f"--wdns={cwd}",
                "bash", "-ec", script]

    def run(self, script, cwd="/", **environment):
        """Run commands that must succeed, and return their output."""
        __tracebackhide__ = True
        return run(*self._command(script, cwd), env={**ENVIRONMENT, **environment},
                   stdin=subprocess.DEVNULL).strip()

    def start(self, script):
        self.run(f"{{ {script}; }} >>/run/started.log 2>&1 &")

    def wait_until(self, script, **how):
        wait_for(lambda: not subprocess.run(self._command(script, "/"), env=ENVIRONMENT,
                                            capture_output=True).returncode, script, **how)


def shown(page, heading, index=0):
    """A block of commands that a page of the docs shows under a heading."""
    section = re.split(rf"(?m)^#+ {heading}\n", (REPOSITORY / "docs" / page).read_text())[1]
    return re.findall(r"(?s)```sh\n(.*?)```", re.split(r"(?m)^#+ ", section)[0])[index]


def clone(rig):
    """The files of the checkout, and nothing that was built there."""
    folder = rig.directory() / "penstock"
    run(REPOSITORY / "tests/copy.sh", folder)
    return folder
