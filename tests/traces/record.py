#!/usr/bin/python3
"""Prints the misses that a command causes in the file that it reads most, for tests/unit/plan.c.

    record.py FOLDER COMMAND...

FOLDER is mounted, and stands for {} in the command. The mount stores nothing, so the trace shows
the program and the kernel's own read-ahead. Each line is "FIRST PAGES COUNT DISTANCE", in pages: so
many misses of that size, each that far from the one before. Run it as root.
"""
import collections
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "system"))

from support.lone import lone_rig  # noqa: E402

PAGE = 4096
FUSE_READ = 15
REQUEST = struct.Struct("<IIQQ16xQQI")


def misses(log):
    by_node = collections.defaultdict(list)
    for text in re.findall(r'"((?:\\x\w\w)+)"', log.read_text()):
        request = bytes.fromhex(text.replace("\\x", "")).ljust(REQUEST.size)
        _, opcode, _, node, _, offset, size = REQUEST.unpack_from(request)
        if opcode == FUSE_READ:
            by_node[node].append((offset // PAGE, size // PAGE))
    return max(by_node.values(), key=len)


def folded(misses):
    lines = []
    for first, pages in misses:
        start, length, count, distance = lines[-1] if lines else (0, 0, 0, 0)
        if pages == length and (count == 1 or first == start + count * distance):
            lines[-1] = start, length, count + 1, (first - start) // count
        else:
            lines.append((first, pages, 1, 0))
    return lines


with lone_rig() as rig:
    mount = rig.share(f"data={sys.argv[1]}", threads=1, readahead="512K")
    log = rig.unique_path("trace")
    tracer = rig.spawn("strace", "-f", "-xx", "-s", "64", "-e", "read", "-P", "/dev/fuse",
                       "-o", log, "-p", str(mount.pid), stderr=subprocess.PIPE)
    tracer.stderr.readline()
    subprocess.run([word.replace("{}", str(mount / "data")) for word in sys.argv[2:]],
                   stdout=sys.stderr, check=True)
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    for line in folded(misses(log)):
        print(*line)
