"""What goes on while the server is away or one export hangs: df, and the other exports."""

import errno
import os
import signal
import time
from pathlib import Path

import pytest

from support.aio import reading_asynchronously
from support.checks import fails_with
from support.configs import reload, serve_config
from support.daemons import MNT_DETACH, unmount
from support.data import assert_pattern, open_raw, pattern, read_at, write_pattern
from support.machine import KIB, MIB, PATIENCE
from support.namespaces import MS_BIND, mount as bind
from support.speaker import Speaker
from support.waiting import wait_for

STATFS = 8
SIZE = 4 * MIB


@pytest.fixture(scope="module")
def healthy(module_rig):
    return write_pattern(module_rig.path / "healthy", SIZE)


@pytest.fixture
def tree(rig):
    """On a file system of its own, which has a size that no other has."""
    root = rig.file_system("tmpfs", options="size=12m")
    write_pattern(root / "one/two/file", KIB)
    (root / "one").chmod(0o750)
    return root


def output(rig, *command, **how):
    """Fails, rather than hangs, if the command does."""
    path = rig.unique_path("output")
    with open(path, "wb") as file:
        assert rig.spawn(*command, stdout=file, **how).wait(PATIENCE) == 0
    return path.read_text().split()


@pytest.mark.parametrize("outage", [pytest.param("dead", marks=pytest.mark.over_rdma), "frozen",
                                    pytest.param("hung", marks=pytest.mark.host)])
def test_df_answers_from_any_directory_and_bind_mount(rig, tree, outage):
    mount = rig.share(f"tree={tree}", attr_timeout=0)
    deep, bound = mount / "tree/one/two", rig.directory()
    bind(deep, bound, MS_BIND)
    rig.defer(unmount, bound, MNT_DETACH)
    os.statvfs(mount / "tree")
    with (mount.server.hanging("openat2", tree) if outage == "hung"
          else getattr(mount.server, outage)()):
        for place in deep, bound:
            assert output(rig, "df", "-B1M", "--output=size", place)[1:] == ["12"]
            assert output(rig, "df", "-B1M", "--output=size", ".", cwd=place)[1:] == ["12"]
            assert output(rig, "stat", "-f", "-c", "%b", place) == [str(os.statvfs(tree).f_blocks)]
        assert str(bound) in output(rig, "df", "--all", "--type=fuse.penstock")
    assert mount.counter("timeouts") == 0


@pytest.mark.host
def test_df_answers_after_a_takeover_too(rig, tree):
    mount = rig.share(f"tree={tree}", attr_timeout=0)
    deep = mount / "tree/one/two"
    os.statvfs(deep)
    with mount.server.dead():
        mount.crash()
        assert output(rig, "df", "-B1M", "--output=size", deep)[1:] == ["12"]


def test_what_is_remembered_for_df_opens_no_old_file_and_lists_no_old_names(rig, tree):
    mount = rig.share(f"tree={tree}", attr_timeout=0)
    deep = mount / "tree/one/two"
    assert_pattern((deep / "file").read_bytes(), "file", KIB)
    with mount.server.dead():
        (tree / "one").rename(tree / "old")
        write_pattern(tree / "one/two/file", KIB, label="new")
        (tree / "one/two/more").touch()
        os.statvfs(deep)
        reader, lister = rig.fork((deep / "file").read_bytes), rig.fork(os.listdir, deep)
        time.sleep(0.2)
    assert reader.result() == pattern("new", KIB)
    assert sorted(lister.result()) == ["file", "more"]


@pytest.mark.heavy
def test_a_second_try_waits_for_the_present_directory_however_slow_the_server(rig, tree):
    proxy = rig.proxy()
    rig.serve(f"tree={tree}", behind=proxy)
    path = rig.mount(proxy, "/tree/one", attr_timeout=600) / "two/file"
    assert_pattern(path.read_bytes(), "file", KIB)
    (tree / "one/two").rename(tree / "old")
    write_pattern(tree / "one/two/file", KIB, label="new")
    proxy.to_client.delay = 0.9
    assert rig.fork(path.read_bytes).result(3 * PATIENCE) == pattern("new", KIB)


def test_a_directory_that_is_opened_as_df_does_is_judged_when_it_is_listed(rig, tree):
    mount = rig.share(f"tree={tree}", attr_timeout=0)
    places = [mount / "tree/one", mount / "tree/one/two"]
    os.statvfs(places[1])
    with mount.server.dead():
        (tree / "one/two").chmod(0o700)
        unchanged, closed = opened = [os.open(path, os.O_NONBLOCK) for path in places]
        for descriptor in opened:
            rig.defer(os.close, descriptor)
    assert os.listdir(unchanged) == ["two"]
    with fails_with(errno.ESTALE):
        os.listdir(closed)


@pytest.mark.host
@pytest.mark.unsanitized  # a tracer keeps LeakSanitizer from working
@pytest.mark.parametrize("first", ["", "tree/one"], ids=["all", "inside"])
def test_polling_beside_a_hung_export_takes_one_thread(rig, tree, first):
    other = rig.file_system("tmpfs", options="size=4m")
    server = serve_config(rig, {"tree": tree, "other": other})
    mount, speaker = rig.mount(server), Speaker(server).log_in()
    before = os.statvfs(mount.path)
    assert before.f_blocks * before.f_frsize == 16 * MIB
    with server.hanging("fstatfs", tree / first[len("tree/"):]) as wait_until_hung:
        speaker.request(STATFS, 100, path=first)
        wait_until_hung()
        reload(server)
        for tag in range(60):
            speaker.request(STATFS, tag, path=("", "tree", "tree/one")[tag % 3])
        replies = [speaker.reply() for _ in range(60 + (not first))]
        assert {reply.status for reply in replies} == {0}
        assert len(server.threads("pool")) < 8
        write_pattern(other / "file", MIB)
        wait_for(lambda: (before.f_bfree - os.statvfs(mount.path).f_bfree) * before.f_frsize == MIB,
                 "the healthy export's new figures")


def hung_drive(rig, size, cache):
    """An export, and a context in which it hangs: a loop device over a mount."""
    below = rig.share(write_pattern(rig.path / "drive", size), cache=cache)
    return f"drive={rig.loop(below / 'drive', 512, '--read-only')}", below.server.frozen


def test_5120_reads_of_a_hung_drive_do_not_stop_a_healthy_export(rig, healthy):
    export, hung = hung_drive(rig, SIZE, "always")  # or the reads would take long afterwards
    mount = rig.share(export, healthy, f"tree={healthy.parent}")
    offsets = [number * 7919 * 512 % SIZE for number in range(40 * 128)]

    def pile_up():
        with open_raw(mount / "drive", direct=True) as file:
            (rig.path / "opened").touch()
            wait_for((rig.path / "hung").exists, "the drive to hang")
            with reading_asynchronously(file.fileno(), 512, offsets) as data:
                pass
        whole = pattern("drive", SIZE)
        return data[:] == b"".join(whole[offset:offset + 512] for offset in offsets)

    def read_healthy():
        with open_raw(mount / "tree/healthy", direct=True) as file:
            assert_pattern(read_at(file, MIB, MIB), "healthy", MIB, MIB)
        for name in "healthy", "tree/healthy":
            assert_pattern((mount / name).read_bytes(), "healthy", SIZE)

    waiting = rig.fork(pile_up)
    wait_for((rig.path / "opened").exists, "the open")
    with hung():
        (rig.path / "hung").touch()
        wait_for(lambda: mount.counter("fuse_reads") >= len(offsets), "all reads to arrive")
        rig.fork(read_healthy).result()
        assert waiting.wait(0) is None
    assert waiting.result()


@pytest.mark.guest
@pytest.mark.one_kernel
def test_a_users_mount_says_when_its_readers_have_reached_the_kernels_limit(rig, healthy):
    def pile_up():
        with open_raw(mount / "healthy", direct=True) as file:
            signal.raise_signal(signal.SIGSTOP)
            with reading_asynchronously(file.fileno(), 512, range(0, 16 * 8192, 8192)):
                pass

    limit, user = Path("/sys/module/fuse/parameters/max_user_bgreq"), 65534
    rig.defer(limit.write_text, limit.read_text())
    limit.write_text("8")
    server = rig.serve(healthy)
    mount = rig.mount(server, key=rig.new_key(user, server.key), how={"user": user})
    reader = rig.fork(lambda: os.setgid(user) or os.setuid(user) or pile_up())
    wait_for(reader.is_stopped, "the open")
    with server.frozen():
        reader.signal(signal.SIGCONT)
        wait_for(lambda: "all 8 reads" in mount.log(), "the advice")
    reader.result()


@pytest.mark.heavy
@pytest.mark.sees_callers
@pytest.mark.time_limit(90)
@pytest.mark.parametrize("size", ["4k", "256k"])
def test_40_fio_jobs_on_a_hung_drive_leave_a_healthy_export_its_speed(rig, size):
    def rate():
        began, count = time.monotonic(), 0
        with open_raw(mount / "large", direct=True) as file:
            while time.monotonic() < began + 1.5:
                count += len(read_at(file, MIB, count % (8 * SIZE)))
        return count / MIB / (time.monotonic() - began)

    def unanswered():
        stats = mount.stats()
        return stats["counters"]["fuse_reads"] - stats["served"]["reads"]

    export, hung = hung_drive(rig, 64 * MIB, "none")
    mount = rig.share(export, write_pattern(rig.path / "large", 8 * SIZE))
    alone = rate()
    fio = rig.spawn("fio", "--name=hung", f"--filename={mount / 'drive'}", "--readonly",
                    "--thread", "--numjobs=40", "--iodepth=128", "--ioengine=libaio", "--direct=1",
                    "--rw=randread", f"--bs={size}", "--time_based", "--runtime=90",
                    "--output=/dev/null")
    wait_for(lambda: unanswered() > 5000, "all jobs to start", 3 * PATIENCE)
    with hung():
        wait_for(lambda: unanswered() >= 40 * 128, "the reads to pile up")
        time.sleep(1.5)
        beside = rig.fork(rate).result()
        print(f"MiB/s: {alone:.0f} alone, {beside:.0f} beside the hung drive")
        assert beside > alone / 4
        fio.kill()
        fio.wait(PATIENCE)
