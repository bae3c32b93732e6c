"""A Rig starts what a test needs, takes it all down afterwards, and fails the test if one of
our programs ended uncleanly or drew a sanitizer's report.

    server = rig.serve(write_pattern(rig.path / "image", MIB), "--workers", 2)
    mount = rig.mount(server, depth=8)
    assert_pattern((mount / "image").read_bytes(), "image", MIB)

Wherever a program is started, `user=UID`, `limits={RLIMIT_...: N}`, `prepare=FUNCTION` (called
in the child), `prefix=[COMMAND...]` and `env={...}` say how; for mount() they go in `how`.
`contained=True` gives the program a PID namespace and a /proc of its own, as a container does.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from .daemons import (MNT_DETACH, MNT_FORCE, Mount, Server, free_port, host_name, mount_entry,
                      option_words, unmount)
from .data import sparse_file
from .machine import ADDRESS, IN_CONTAINER, MIB, PATIENCE, TRANSPORT, scaled
from .namespaces import mount_own_proc, next_child_in_new_pid_namespace, share_mounts_below
from .processes import Forked, confine, run
from .proxy import Proxy

SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
# Emulation takes most of a second to set up the default buffers. memory=None asks for those.
BUFFERS = scaled(None, "16M")
SMALLEST_FILE_SYSTEM = {"ext4": 64 * MIB, "xfs": 300 * MIB, "btrfs": 128 * MIB}


class Rig:
    living = []

    def __init__(self, parent, programs):
        self.programs = programs
        self.path = Path(tempfile.mkdtemp(prefix="penstock-", dir=parent))
        self.path.chmod(0o755)
        self.daemons = []
        self._numbers = itertools.count()
        self._children = []
        self._cleanup = contextlib.ExitStack()
        self._reports = self.directory("reports")
        self._reports.chmod(0o1777)
        self.key = self.new_key()

    def __enter__(self):
        Rig.living.append(self)
        return self

    def __exit__(self, *_):
        # Readers die first and are reaped last, since one may be stuck until its mount ends.
        with contextlib.ExitStack() as steps:
            steps.callback(Rig.living.remove, self)
            steps.callback(shutil.rmtree, self.path)
            steps.callback(self._check_reports)
            steps.callback(self._print_logs)
            for child in self._children:
                steps.callback(child.wait, PATIENCE)
            steps.push(self._cleanup)
            for child in self._children:
                child.kill()

    def defer(self, function, *arguments):
        """Call this at the end, before all that was started earlier is taken down."""
        self._cleanup.callback(function, *arguments)

    # Files and devices

    def unique_path(self, name):
        return self.path / f"{next(self._numbers)}-{name}"

    def directory(self, name="directory", user=0):
        path = self.unique_path(name)
        path.mkdir()
        os.chown(path, user, user)
        return path

    def new_key(self, user=0, like=None):
        """A fresh key file, or a copy of the key `like`, that `user` owns."""
        path = self.unique_path("key")
        path.touch(0o600)
        path.write_text(like.read_text() if like else secrets.token_hex(32) + "\n")
        os.chown(path, user, user)
        return path

    def loop(self, image, block_size=512, *flags):
        device = run("losetup", "--find", "--show", f"--sector-size={block_size}", *flags, image)
        self.defer(run, "losetup", "--detach", device.strip())
        return Path(device.strip())

    def mount_point(self, path=None, user=0):
        """A directory on which nothing stays mounted."""
        path = path or self.directory("mount", user)
        self.defer(lambda: mount_entry(path) and unmount(path, MNT_FORCE | MNT_DETACH))
        return path

    def admit_containers(self):
        """Let what a contained program mounts below our path show outside its container."""
        share_mounts_below(self.path)
        self.defer(unmount, self.path, MNT_DETACH)

    def file_system(self, kind, path=None, options="defaults", size=None):
        """Mount a new, empty file system and return its root."""
        source = kind
        if kind in SMALLEST_FILE_SYSTEM:
            source = sparse_file(self.unique_path(kind), size or SMALLEST_FILE_SYSTEM[kind])
            run(f"mkfs.{kind}", "-q", *(["-I256", "-b4096"] if kind == "ext4" else []), source)
        path = self.mount_point(path)
        run("mount", "-t", kind, "-o", options, source, path)
        return path

    # Processes

    def popen(self, program, *arguments, user=None, limits=None, prepare=None, prefix=(),
              env=None, contained=False, **streams):
        """Start penstock or penstockd, and leave it to the caller."""
        reporting = f"log_path={self._reports}/report:halt_on_error=1:exitcode=99"
        environment = {**os.environ, **(env or {})}
        for name in "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS":
            environment[name] = f"{reporting}:print_stacktrace=1:{environment.get(name, '')}"
        streams.setdefault("stdin", subprocess.DEVNULL)
        steps = [step for step in (contained and mount_own_proc, prepare) if step]
        with next_child_in_new_pid_namespace() if contained else contextlib.nullcontext():
            return subprocess.Popen([*map(str, [*prefix, self.programs / program, *arguments])],
                                    env=environment, preexec_fn=confine(user, limits, *steps),
                                    **streams)

    def run(self, *command, timeout=PATIENCE, text=True, **how):
        """Run penstock or penstockd to its end, whatever its status, and return the result."""
        process = self.adopt(self.popen(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                        **how))
        output, errors = process.communicate(timeout=timeout)
        errors = errors.decode(errors="replace")
        assert not SANITIZER_REPORT.search(errors), errors
        return subprocess.CompletedProcess(command, process.returncode,
                                           os.fsdecode(output) if text else output, errors)

    def adopt(self, child):
        """Kill this child at the end, if it still runs."""
        self._children.append(child)
        return child

    def spawn(self, *command, **arguments):
        """Start any tool in the background."""
        return self.adopt(subprocess.Popen([*map(str, command)], **arguments))

    def fork(self, function, *arguments):
        return self.adopt(Forked(function, *arguments))

    # Penstock

    def _start(self, daemon):
        self.daemons.append(daemon)
        self.defer(daemon.close)
        daemon.start()
        return daemon

    def proxy(self):
        """A proxy for serve(behind=...). Mount the proxy in place of the server."""
        proxy = Proxy(ADDRESS)
        self.defer(proxy.close)
        return proxy

    def serve(self, *arguments, address=ADDRESS, behind=None, memory=BUFFERS, **how):
        """Start penstockd with exports and flags. port=None or key=None omits that flag."""
        how.setdefault("port", free_port())
        how.setdefault("key", self.new_key(how["user"], self.key) if "user" in how else self.key)
        if memory and "--memory" not in arguments:
            arguments += ("--memory", memory)
        if behind:
            arguments += ("--alias", f"{behind.address}:{behind.port}")
        server = Server(self, arguments, address, **how)
        if behind:
            behind.server = server
        return self._start(server)

    @staticmethod
    def _reach(server, path, options):
        return f"{host_name(server.address)}:{path}", {
            "port": server.port, "key": server.key, "transport": server.transport, **options}

    def client_arguments(self, server, path="/", **options):
        """[HOST:PATH, -o, OPTIONS] for any subcommand."""
        source, options = self._reach(server, path, options)
        return [source, *option_words(options)]

    def mount(self, server, path="/", *, at=None, how=None, expect=None, contained=IN_CONTAINER,
              **options):
        """Mount with these -o options, and check that the transport is the one to `expect`:
        the machine's, unless an option or a proxy says otherwise."""
        how = {"contained": contained, **(how or {})}
        if "depth" not in options:
            options.setdefault("memory", BUFFERS)
        if "cpus" not in options:  # a small machine's default is one, which would hide races
            options.setdefault("threads", 2)
        source, options = self._reach(server, path, options)
        mount = self._start(Mount(self, source, self.mount_point(at, how.get("user", 0)),
                                  options, **how))
        asked = options["transport"] if options["transport"] != "auto" else None
        assert mount.stats()["transport"] == (expect or asked or TRANSPORT), mount.log()
        return mount

    def stats(self, path, *options, **how):
        result = self.run("penstock", "stats", path, *options, "--json", **how)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def try_mount(self, *arguments, **how):
        """Run a `penstock mount` that is to fail, and check that it left nothing mounted."""
        path = self.mount_point(user=how.get("user", 0))
        result = self.run("penstock", "mount", arguments[0], path, *arguments[1:], **how)
        assert not mount_entry(path), result.stderr
        return result

    def try_serve(self, *arguments, port=None, key=None, **how):
        """Run a penstockd that is to fail."""
        return self.run("penstockd", "--listen", ADDRESS, "--port", port or free_port(),
                        "--key", key or self.new_key(how.get("user", 0)), *arguments, **how)

    def share(self, *exports, **options):
        """Serve and mount in one step. The server is the mount's `server`."""
        server = self.serve(*exports)
        mount = self.mount(server, **options)
        mount.server = server
        return mount

    # The verdict

    def check(self):
        for daemon in self.daemons:
            daemon.check()
        self._check_reports()

    def _check_reports(self):
        reports = [daemon.log() for daemon in self.daemons]
        for path in self._reports.iterdir():
            reports.append(path.read_text(errors="replace"))
            path.unlink()
        reports = list(filter(SANITIZER_REPORT.search, reports))
        assert not reports, "\n".join(reports)

    def logs(self):
        return "".join(f"$ {' '.join(map(str, daemon.command))}\n{daemon.log()[-4000:]}"
                       for daemon in self.daemons)

    def _print_logs(self):
        print(self.logs(), end="")

    def kill_mounts(self):
        """Free whatever waits on a mount."""
        for daemon in self.daemons:
            if isinstance(daemon, Mount):
                daemon.processes.kill_both()
