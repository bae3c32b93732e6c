"""A file system on a hung drive makes a worker wait in the kernel. Its clients go on."""

import os
import time

import pytest

from support.configs import config_text, reload, serve_config
from support.data import assert_pattern, open_raw, pattern, sparse_file, write_pattern
from support.machine import KIB, MIB, scaled
from support.processes import run
from support.readers import Reader, seeking, wait_for_progress
from support.speaker import READ, Speaker
from support.waiting import wait_for
from support.wire import OPEN

SIZE = 8 * MIB
STEP = 64 * KIB
HELD_TAG = 100
NAMES = [f"file-{number}" for number in range(6)]


@pytest.fixture(scope="module")
def healthy(module_rig):
    path = write_pattern(module_rig.path / "healthy", SIZE)
    run("sync", path)  # or a kernel thread would read it
    return path


@pytest.fixture(scope="module")
def image(module_rig):
    """Each file has more extents, and a larger attribute, than its inode holds."""
    image = sparse_file(module_rig.path / "image", 2 * SIZE)
    run("mkfs.ext4", "-q", "-b4096", "-I256", "-O^has_journal", image)
    root = module_rig.mount_point()
    run("mount", image, root)
    for name in NAMES:
        for piece in range(8):
            write_pattern(root / name, STEP, 2 * piece * STEP)
        os.setxattr(root / name, "user.note", name.encode() * 300)  # equal ones share a block
    run("umount", root)
    return image


class Site:
    """One worker serves a healthy file, and ext4 on a drive that hangs with the mount below it."""

    def __init__(self, rig, image, healthy):
        below = rig.share(image, cache="none")
        drive = rig.loop(below / "image", 512, "--read-only", "--direct-io=on")
        self.tree = rig.mount_point()
        run("mount", "-t", "ext4", "-o", "ro", drive, self.tree)
        run("blockdev", "--flushbufs", drive)  # what probing has read
        self.hung = below.frozen
        self.server = rig.serve(f"tree={self.tree}", healthy, "--workers", 1, "--memory", "8M")
        self.worker, = self.server.threads("worker-")

    def speaker(self, path):
        return Speaker(self.server).log_in().open(path)

    def waits_for_the_drive(self, thread):
        return "\nState:\tD" in self.server.proc(f"task/{thread}/status").read_text()

    def hold_up(self, speaker, cold, blocks=range(8)):
        """Ask in one batch for the start of `cold`, amid these blocks of the speaker's file."""
        with self.server.frozen():
            speaker.ask(blocks[:1], STEP)
            own, speaker.identity = speaker.identity, cold
            speaker.request(READ, HELD_TAG, 0, STEP)
            speaker.identity = own
            speaker.ask(blocks[1:], STEP)

    def wait_for_the_worker(self):
        def time_run():
            return self.server.proc(f"task/{self.worker}/schedstat").read_text()

        def answers_a_ping():
            wait_for(self.server.is_asleep, "the server to rest")
            before = time_run()
            speaker.ping()
            speaker.reply()
            wait_for(self.server.is_asleep, "the server to rest")
            return time_run() != before

        with Speaker(self.server).log_in() as speaker:
            wait_for(answers_a_ping, "the worker to have its loop again")


@pytest.fixture
def site(rig, image, healthy):
    return Site(rig, image, healthy)


def take_replies(speaker, tags, cold_name=None):
    replies = {reply.tag: reply.payload for reply in [speaker.reply() for _ in tags]}
    assert replies.keys() == set(tags)
    for tag, payload in replies.items():
        label, offset = (cold_name, 0) if tag == HELD_TAG else ("healthy", tag * MIB)
        assert_pattern(payload, label, STEP, offset)


@pytest.mark.alone
@pytest.mark.over_rdma
def test_a_cold_extent_block_holds_other_exports_up_for_under_a_second(rig, site):
    mount = rig.mount(site.server, depth=2)
    neighbour = Reader(rig, seeking, mount / "healthy", scaled(0.005, 0.1))
    for name in NAMES[:2]:
        speaker, cold = site.speaker("healthy"), site.speaker(f"tree/{name}").identity
        with site.hung():
            site.hold_up(speaker, cold)
            began = time.monotonic()
            take_replies(speaker, range(8))
            assert time.monotonic() - began < scaled(1, 3)
            wait_for_progress([neighbour], steps=scaled(20, 4))
            speaker.ping()
            assert speaker.reply().status == 0
            site.speaker("healthy")
            assert site.waits_for_the_drive(site.worker)
        take_replies(speaker, [HELD_TAG], name)
        site.wait_for_the_worker()
        wait_for_progress([neighbour])
    assert mount.counter("reconnects") == 0
    assert site.server.log().count("holds up a worker") == 1


def test_a_buffer_that_the_held_worker_has_lent_is_used_for_nothing_else(site):
    def registered_buffers():
        with open_raw(site.server.proc("mem")) as memory:
            return b"".join(os.pread(memory.fileno(), size, address) for address, size in buffers)

    speaker, cold = site.speaker("healthy"), site.speaker(f"tree/{NAMES[0]}").identity
    buffers = site.server.ring_buffers()
    with site.hung():
        site.hold_up(speaker, cold, range(2))
        take_replies(speaker, range(2))
        speaker.ask(range(2, 8), STEP)
        take_replies(speaker, range(2, 8))
        # The ring has read this one before it came to the cold file.
        assert registered_buffers().count(pattern("healthy", STEP)) == 1
    take_replies(speaker, [HELD_TAG], NAMES[0])


@pytest.mark.host  # no path under the root of a guest counts as cached, so there the pool opens all
def test_a_cold_attribute_block_holds_only_its_own_open_up(site):
    def waiting_threads():
        return list(filter(site.waits_for_the_drive, site.server.threads()))

    # The worker opens a file itself only for a moment after the pool has identified its drive.
    for name in NAMES[1:]:
        (site.tree / name).stat()
        speaker, opener = site.speaker("healthy"), site.speaker(f"tree/{NAMES[0]}")
        with site.hung():
            opener.request(OPEN, path=f"tree/{name}")
            wait_for(waiting_threads, "the open to wait")
            speaker.ask(range(8), STEP)
            take_replies(speaker, range(8))
            was_the_worker = site.worker in waiting_threads()
        assert opener.reply().status == 0
        if was_the_worker:
            site.wait_for_the_worker()
            return
    pytest.fail("each open went to the pool")


@pytest.mark.host
@pytest.mark.unsanitized  # a tracer keeps LeakSanitizer from working
def test_a_last_close_that_hangs_keeps_no_client_out(rig, healthy):
    removed = write_pattern(rig.path / "removed", 2 * MIB)
    server = serve_config(rig, {"healthy": healthy, "removed": removed}, "--workers", 1)
    reader = Speaker(server).log_in().open("removed")
    with server.hanging("close", removed) as wait_for_close:
        with reader:
            reader.ask([1] * 100)  # more than the socket holds, so requests keep the file open
            reader.reply()
            reload(server, config_text({"healthy": healthy}, [rig.key]))
        wait_for_close()
        speaker = Speaker(server).log_in().open("healthy")
        speaker.ask(range(8), STEP)
        take_replies(speaker, range(8))
