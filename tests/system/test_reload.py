"""SIGHUP brings new exports and keys, and disturbs nothing that stays."""

import contextlib
import errno
import os
import signal
import subprocess

import pytest

from support.checks import fails_with
from support.configs import config_text, listed, reload, serve_config
from support.data import assert_pattern, open_raw, read_at, write_pattern
from support.machine import MIB, PATIENCE, scaled
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel


@pytest.fixture(scope="module")
def files(module_rig):
    return {name: write_pattern(module_rig.path / name, MIB) for name in ("one", "two")}


def open_files(server):
    paths = set()
    for link in server.proc("fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            paths.add(link.readlink())
    return paths


def test_exports_come_and_go_under_a_reader(rig, files):
    doomed = write_pattern(rig.path / "tree/doomed", MIB)
    staying = {"one": files["one"], "tree": doomed.parent}
    server = serve_config(rig, staying, "--workers", 2)
    mount = rig.mount(server, attr_timeout=0)

    def read_until_told():
        with open_raw(mount / "one", direct=True) as file:
            while not (rig.path / "enough").exists():
                assert_pattern(read_at(file, 65536), "one", 65536)

    reader = rig.fork(read_until_told)
    wait_for(lambda: mount.counter("reads") > 2, "the reader")
    # Only the server's descriptor keeps this file, so it shows whether that survives.
    with open_raw(mount / "tree/doomed", direct=True) as file:
        doomed.unlink()
        for _ in range(scaled(10, 2)):
            reload(server, config_text({**staying, "two": files["two"]}, [rig.key]))
            assert sorted(os.listdir(mount.path)) == ["one", "tree", "two"]
            reload(server, config_text(staying, [rig.key]))
            assert sorted(os.listdir(mount.path)) == ["one", "tree"]
        assert_pattern(read_at(file, 4096, MIB // 2), "doomed", 4096, MIB // 2)
    (rig.path / "enough").touch()
    reader.result()
    assert "lost" not in mount.log()


def test_a_removed_export_is_closed(rig, files):
    server = serve_config(rig, files)
    with open_raw(rig.mount(server) / "two", direct=True) as file:
        read_at(file, 4096)
        assert files["two"] in open_files(server)
        reload(server, config_text({"one": files["one"]}, [rig.key]))
        assert files["two"] not in open_files(server)
        with fails_with(errno.ESTALE):
            read_at(file, 4096, MIB // 2)


def test_a_revoked_key_loses_its_clients_and_a_demoted_one_its_other_exports(rig, files):
    team, successor = rig.new_key(), rig.new_key()
    server = serve_config(rig, {**files, "two": (files["two"], team)})
    revoked, demoted = rig.mount(server, key=team, timeout=0.5), rig.mount(server)
    with (open_raw(revoked / "two", direct=True) as theirs,
          open_raw(demoted / "one", direct=True) as no_longer_ours):
        assert "revoked" in reload(
            server, config_text({**files, "two": (files["two"], rig.key)}, [successor]))
        with fails_with(errno.EIO, errno.EACCES):
            read_at(theirs, 4096, MIB // 2)
        with fails_with(errno.ESTALE):
            read_at(no_longer_ours, 4096, MIB // 2)
    assert_pattern((demoted / "two").read_bytes(), "two", MIB)
    assert "lost" not in demoted.log()
    assert listed(rig, server, key=team) is None
    assert listed(rig, server, key=successor) == ["one", "two"]


@pytest.mark.host
def test_a_bad_file_changes_nothing_and_a_new_alias_takes_a_restart(rig, files):
    server = serve_config(rig, files)
    fewer = config_text({"one": files["one"]}, [rig.key])
    for text, cause in [(fewer + "colour = red", f"{server.config}:5: "), ("", "exports nothing"),
                        (fewer + "key = absent", "absent")]:
        said = reload(server, text)
        assert "not reloaded" in said and cause in said
    assert listed(rig, server) == ["one", "two"]
    assert "restart" not in reload(server, fewer)
    assert "alias takes a restart" in reload(server, fewer + "[server]\nalias = 127.0.0.1:1")


@pytest.mark.host
def test_without_a_config_file_the_keys_are_read_again(rig, files):
    key, successor = rig.new_key(like=rig.key), rig.new_key()
    server = rig.serve(files["one"], key=key)
    key.write_text(successor.read_text())
    reload(server)
    assert listed(rig, server, key=rig.key) is None
    assert listed(rig, server, key=successor) == ["one"]


@pytest.mark.host
@pytest.mark.parametrize("kept", [True, False], ids=["kept", "removed"])
def test_a_stream_that_is_being_read(rig, files, kept):
    fifo = rig.path / "fifo"
    os.mkfifo(fifo)
    server = serve_config(rig, {**files, "fifo": fifo})
    reader = rig.adopt(rig.popen("penstock", "cat", *rig.client_arguments(server, "/fifo"),
                                 stdout=subprocess.PIPE))
    with open(fifo, "wb", buffering=0) as producer:
        producer.write(b"before")
        assert reader.stdout.read(6) == b"before"
        reload(server, None if kept else config_text(files, [rig.key]))
        if kept:
            producer.write(b"after")
    assert reader.communicate(timeout=PATIENCE)[0] == (b"after" if kept else b"")
    assert reader.returncode == (0 if kept else 1)


@pytest.mark.host
def test_the_server_ends_cleanly_amid_reloads(rig, files):
    server = serve_config(rig, files, "--workers", 2)
    for _ in range(200):
        server.signal(signal.SIGHUP)
    server.stop()
    assert "not answered" not in server.log()


@pytest.mark.host
def test_removing_the_last_key_does_not_bring_in_the_default_one(rig, files):
    server = serve_config(rig, files)
    said = reload(server, config_text(files))
    assert "not reloaded" in said and "no key is left" in said


@pytest.mark.host
def test_a_hung_export_holds_up_no_reload(rig, files):
    inner = rig.share(f"tree={rig.directory()}", attr_timeout=0)
    exports = {**files, "hung": inner / "tree"}
    server, successor = serve_config(rig, exports), rig.new_key()
    with inner.server.frozen():
        assert "not reloaded" not in reload(server, config_text(exports, [successor]))
        assert listed(rig, server) is None


@pytest.mark.host
@pytest.mark.unsanitized  # a tracer keeps LeakSanitizer from working
def test_the_close_of_a_removed_export_which_may_block_is_left_to_the_pool(rig, files):
    server, trace = serve_config(rig, files), rig.path / "trace"
    assert rig.run("penstock", "cat", *rig.client_arguments(server, "/two"), text=False).stdout
    tracer = rig.spawn("strace", "-f", "-p", server.pid, "-e", "close", "-P", files["two"],
                       "-o", trace, stderr=subprocess.PIPE)
    assert b"attached" in tracer.stderr.readline()
    reload(server, config_text({"one": files["one"]}, [rig.key]))
    tracer.terminate()
    tracer.communicate()
    closers = {int(line.split()[0]) for line in trace.read_text().splitlines() if "close" in line}
    assert closers and closers <= set(server.threads("pool"))
