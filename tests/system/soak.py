#!/usr/bin/python3
"""Kills, freezes and cuts off a server again and again, while readers check every byte. With
--of mount it kills the mount's processes, remounts and changes the key.

It fails on a wrong byte, a failed read, or memory or descriptors that grow, and reports how long
recovery took. Run it as root: on the host for TCP, or under tests/guest/run.sh for RDMA.
"""

import argparse
import contextlib
import functools
import os
import random
import signal
import statistics
import subprocess
import time
from collections import defaultdict

from support.daemons import Daemon
from support.data import write_pattern
from support.lone import lone_rig
from support.machine import IN_GUEST, KIB, MIB, TRANSPORT, is_sanitized, scaled
from support.network import Network
from support.readers import (Reader, browsing, growing, mapping, seeking, streaming,
                             wait_for_progress)
from support.waiting import wait_for

# For each fault: how often it is drawn, and the longest that it lasts, in seconds. The silent ones
# may end before or after the mount gives its connections up.
FAULTS = {"kill": (10, 0.3), "stop": (1, 0.3), "cut": (5, 3), "unplug": (2, 3), "freeze": (1, 3)}
if IN_GUEST:
    del FAULTS["unplug"]  # see Cable.unplugged()
# A scuffle is a remount during which any process of the mount is killed, at a random moment.
MOUNT_FAULTS = {"crash": (8, 0), "keeper": (3, 0), "remount": (3, 0), "rekey": (2, 0),
                "scuffle": (6, 0)}
RESTARTS = "kill", "stop"
THREADS = 2
MEMORY_SLACK = 2 * MIB
# Fewer samples show only how a process warms up.
SAMPLES_FOR_A_TREND = 50


def plan(chance, count, faults):
    """Every fault comes up. The last quarter spares the server's process, to show its leaks."""
    names = list(faults)
    for index in range(count):
        choices = [name for name in faults if index < count * 3 / 4 or name not in RESTARTS]
        name = names[index] if index < len(names) else chance.choices(
            choices, [faults[choice][0] for choice in choices])[0]
        yield name, chance.uniform(0, faults[name][1])


@contextlib.contextmanager
def at_once(fault):
    yield
    fault()


@contextlib.contextmanager
def stopped(server):
    server.stop()
    yield
    server.start()


class Soak:
    def __init__(self, rig, seed, pause):
        self.chance = random.Random(seed)
        size = scaled(32, 8) * MIB
        tree = rig.directory("tree")
        for name in "streamed", "mapped":
            write_pattern(tree / name, size)
        for length in self.chance.sample(range(1, 200 * KIB), 20):
            write_pattern(tree / "small" / str(length), length)
        drive = rig.loop(write_pattern(rig.path / "drive", size))

        network = Network(rig)
        self.rig, self.key = rig, rig.new_key(like=rig.key)
        self.server = network.serve(f"drive={drive}", f"tree={tree}", "--memory", "16M")
        self.mount = network.mount(self.server, transport=TRANSPORT, depth=8, threads=THREADS,
                                   key=self.key)
        self.remount_time, self.threads = 0.1, THREADS
        self.faults = {"kill": self.server.dead, "stop": lambda: stopped(self.server),
                       "cut": network.cables[0].cut, "unplug": network.cables[0].unplugged,
                       "freeze": self.server.frozen}
        for name, fault in {"crash": self.mount.crash, "keeper": self.mount.kill_keeper,
                            "remount": self.remount, "rekey": self.rekey,
                            "scuffle": self.scuffle}.items():
            self.faults[name] = functools.partial(at_once, fault)
        self.readers = [
            Reader(rig, kind, self.mount / name, pause, self.chance.random()) for kind, name in [
                (streaming, "drive"), (seeking, "drive"), (streaming, "tree/streamed"),
                (mapping, "tree/mapped"), (browsing, "tree/small"),
                (growing(write_pattern(tree / "growing", 1)), "tree/growing")]]
        self.resumed, self.noticed = defaultdict(list), defaultdict(list)
        self.footprints = {"mount": [], "server": []}
        wait_for_progress(self.readers, 8)
        self.descriptors = self.mount.descriptors()

    def remount(self):
        began = time.monotonic()
        self.threads = self.chance.choice([1, 3]) if self.threads == THREADS else THREADS
        self.mount.remount(threads=self.threads)
        self.remount_time = time.monotonic() - began

    def rekey(self):
        """The server takes the new key alone, so the mount has to find it by itself."""
        self.rig.new_key().rename(self.key)
        self.rig.new_key(like=self.key).rename(self.server.key)
        self.server.signal(signal.SIGHUP)
        if self.chance.random() < 0.5:
            self.mount.signal(signal.SIGHUP)

    def scuffle(self):
        """The remount may fail, but the mount may not."""
        mount = self.mount
        mount.may_die, mount.expected_status = True, -signal.SIGKILL
        command = self.rig.popen("penstock", "remount", mount.path, stderr=subprocess.DEVNULL,
                                 prefix=mount.how["prefix"])
        time.sleep(self.chance.uniform(0, self.remount_time))
        with contextlib.suppress(ProcessLookupError):
            victims = [pid for pid in mount.processes.all() if pid != command.pid]
            os.kill(self.chance.choice(victims), signal.SIGKILL)
        command.wait()
        wait_for(lambda: mount.processes.keeper() and mount.processes.serving() and
                 len(mount.processes.all()) == 2, "one keeper and one serving process")

    def inflict(self, name, duration):
        logged = self.mount.log_path.stat().st_size
        with self.faults[name]():
            began = time.monotonic()
            while (elapsed := time.monotonic() - began) < duration:
                if self.mount.log_path.stat().st_size > logged:
                    self.noticed[name].append(elapsed)
                    break
                time.sleep(0.02)
            time.sleep(max(0, began + duration - time.monotonic()))
            ended = time.monotonic()
        ended = ended if name in MOUNT_FAULTS else time.monotonic()
        with self.explaining_a_hang():
            wait_for_progress(self.readers, timeout=60)
        self.resumed[name].append(time.monotonic() - ended)

        if name in RESTARTS:
            self.footprints["server"].clear()
        time.sleep(self.chance.uniform(0, 0.2))
        for role, daemon in ("mount", self.mount), ("server", self.server):
            if self.threads == THREADS:  # each has memory and connections of its own
                self.footprints[role].append((daemon.own_memory(), daemon.descriptors()))

    @contextlib.contextmanager
    def explaining_a_hang(self):
        try:
            yield
        except BaseException:
            for daemon in filter(Daemon.is_running, (self.mount, self.server)):
                for thread in daemon.threads("worker"):
                    print(daemon.command[0], "waits in",
                          daemon.proc(f"task/{thread}/wchan").read_text())
            raise

    def run(self, count, faults=FAULTS, progress=lambda *_: None):
        for index, (name, duration) in enumerate(plan(self.chance, count, faults)):
            self.inflict(name, duration)
            progress(index, name, duration, self.resumed[name][-1])
        for reader in self.readers:
            reader.finish()

    def trend(self, role):
        """The (memory, descriptors) of the second fifth of the run, and of the last. Of each it is
        the least, since a leak raises that and a connection on its way out does not. After a
        fault of the mount one may also be missing yet, so there it is the median."""
        samples = self.footprints[role]
        fifth = max(1, len(samples) // 5)
        pick = statistics.median_low if "crash" in self.resumed else min
        return [tuple(map(pick, zip(*part)))
                for part in (samples[fifth:2 * fifth] or samples, samples[-fifth:])]

    def check(self):
        if "remount" in self.resumed:
            self.mount.remount(threads=THREADS)
        assert self.mount.counter("errors") == 0
        wait_for(lambda: self.mount.stats()["buffers_in_use"] == 0, "all buffers to come back")
        wait_for(lambda: self.mount.descriptors() <= self.descriptors, "the mount's descriptors")

    def check_for_leaks(self, role):
        (memory, descriptors), (last_memory, last_descriptors) = self.trend(role)
        assert last_descriptors <= descriptors, role
        assert last_memory <= memory + MEMORY_SLACK, role

    def report(self):
        counters = self.mount.stats()["counters"]
        yield (f"{sum(reader.steps for reader in self.readers)} reads, "
               f"{sum(reader.bytes for reader in self.readers) / MIB:.0f} MiB checked over "
               f"{TRANSPORT}; {counters['reconnects']} reconnects, {counters['resends']} resends")
        yield "fault    count  resumed: median    99%  worst  over 1 s  noticed: worst"
        for name, times in sorted(self.resumed.items()):
            noticed = f"{max(self.noticed[name]):.2f}" if self.noticed[name] else "-"
            yield (f"{name:8}{len(times):6}{statistics.median(times):17.2f}"
                   f"{sorted(times)[len(times) * 99 // 100]:7.2f}{max(times):7.2f}"
                   f"{sum(each > 1 for each in times):10}{noticed:>16}")
        for role, samples in self.footprints.items():
            (memory, descriptors), (last_memory, last_descriptors) = self.trend(role)
            yield (f"{role}, over {len(samples)} faults: {memory // KIB} to {last_memory // KIB} "
                   f"KiB, {descriptors} to {last_descriptors} descriptors")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many (100)")
    parser.add_argument("--of", choices=["server", "mount"], default="server", help="(server)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32),
                        help="of the faults and the reads (random)")
    parser.add_argument("--pause", type=float, default=scaled(0.01, 0.1), metavar="SECONDS",
                        help="between two reads of each reader")
    parser.add_argument("--verbose", action="store_true", help="print each fault")
    arguments = parser.parse_args()
    if arguments.faults < len(FAULTS):
        parser.error(f"--faults must be {len(FAULTS)} or more, one of each kind")

    def progress(index, name, duration, resumed):
        if arguments.verbose:
            print(f"{index}: {name} for {duration:.2f} s, resumed in {resumed:.2f} s", flush=True)

    print(f"seed {arguments.seed}", flush=True)
    with lone_rig() as rig:
        soak = Soak(rig, arguments.seed, arguments.pause)
        soak.run(arguments.faults, MOUNT_FAULTS if arguments.of == "mount" else FAULTS, progress)
        print(*soak.report(), sep="\n")
        soak.check()
        for role, samples in soak.footprints.items():
            if len(samples) < SAMPLES_FOR_A_TREND or is_sanitized():
                print(f"{role}: not checked for leaks, which takes more faults and a plain build")
            else:
                soak.check_for_leaks(role)


if __name__ == "__main__":
    main()
