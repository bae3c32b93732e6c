"""The benchmark's dealings with the machine: commands, daemons, mounts, caches and CPU time."""
import contextlib
import mmap
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE = 120  # seconds, for any one command
LOOPBACK = "127.0.0.1"
NOBODY = 65534
AS_NOBODY = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --pdeathsig=keep".split()


class Failure(Exception):
    """Something did not start, did not finish, or gave wrong bytes."""


@contextlib.contextmanager
def started(command, grace=3, **streams):
    """A process in a group of its own, so that Ctrl-C reaches only us and we end all in order."""
    try:
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                   start_new_session=True, **streams)
    except FileNotFoundError:
        raise Failure(f"{command[0]} is missing: build it, or run tests/packages.sh bench")
    try:
        yield process
    finally:
        for ending in signal.SIGTERM, signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(grace)


def run(*command, stdout=subprocess.PIPE, cwd=None):
    """Runs a command to its end and returns its output."""
    with started(command, stdout=stdout, stderr=subprocess.PIPE, cwd=cwd, text=True) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failure(f"{command[0]} did not finish in {PATIENCE} s")
    if process.returncode:
        raise Failure(f"{command[0]} ended with status {process.returncode}: "
                      f"{(errors or output or '').strip()}")
    return output


def wait_for(find, complaint):
    """Returns the first true value of find()."""
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        if time.monotonic() > deadline:
            raise Failure(complaint)
        time.sleep(0.005)
    return found


def drop_caches(needed=0):
    """A virtual machine's host takes free memory back, and the first to touch it again would pay
    for that. So the `needed` bytes that the page cache is about to take are touched here."""
    Path("/proc/sys/vm/drop_caches").write_text("3")
    if needed:
        mmap.mmap(-1, needed, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def touch_huge_pages(size):
    """The same, for a program that is about to make its buffers."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[::mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


def set_read_ahead(device, kibibytes):
    """The setting goes away with the mount or device."""
    backing = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}")
    (backing / "read_ahead_kb").write_text(str(kibibytes))


def busy_seconds():
    """CPU time of the whole machine, the kernel's threads included."""
    with open("/proc/stat") as stat:
        user, nice, system, _, _, hard, soft = map(int, stat.readline().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def bytes_read_by(pid):
    """By a process and its children, alive or not."""
    with contextlib.suppress(OSError):
        own = int(Path(f"/proc/{pid}/io").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(map(bytes_read_by, children))
    return 0


def tcp_listens(port):
    return bool(run("ss", "-Hltn", f"sport = {port}"))


def rdma_listens(port):
    return any("LISTEN" in line and f":{port} " in line
               for line in run("rdma", "resource", "show", "cm_id").splitlines())


class Session(contextlib.ExitStack):
    """One contender's daemons and mount, undone in reverse on exit."""

    def __init__(self, scratch):
        super().__init__()
        self.mountpoint = scratch / f"mount{id(self)}"
        self.mountpoint.mkdir()
        self.callback(self.mountpoint.rmdir)
        self.daemons = set()
        self.mounter = self.reader = ()  # the commands that FUSE daemons and loads are run through
        self.bound = self.dialled = LOOPBACK  # the server's address, as each end knows it
        self.options = ""  # more for a mount of Penstock
        self.counters = dict  # gives those of a mount of Penstock
        self.may_keep_data = False  # in the server's own memory, which drop_caches() leaves

    def daemon(self, *command, ready):
        """Starts a process that lasts for the session, and waits until ready() holds."""
        log = self.enter_context(tempfile.TemporaryFile("w+"))
        process = self.enter_context(started(["setpriv", "--pdeathsig", "TERM", *command],
                                             stdout=log, stderr=log))
        self.daemons.add(process.pid)
        wait_for(lambda: ready() or process.poll() is not None, f"{command[0]} did not get ready")
        if process.returncode is not None:
            log.seek(0)
            raise Failure(f"{command[0]} did not start: {log.read().strip()}")

    def fuse(self, *command):
        """Starts a daemon that mounts on the session's mount point."""
        self.callback(self.unmount)
        self.daemon(*self.mounter, *command, ready=self.mounted)
        os.statvfs(self.mountpoint)  # returns after INIT, which would reset read_ahead_kb
        self.callback(self.unmount)  # a daemon ends soonest if unmounted first

    def mount(self, *arguments):
        self.callback(self.unmount)
        run("mount", *arguments, self.mountpoint)

    def mounted(self):
        return f" {self.mountpoint} " in Path("/proc/self/mounts").read_text()

    def unmount(self):
        if self.mounted():
            run("umount", "--lazy", "--no-canonicalize", self.mountpoint)

    def cpu_seconds(self):
        """CPU time of the daemons and of the processes that they started."""
        total = 0
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if os.getsid(pid) in self.daemons:
                    total += time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3)
        return total
