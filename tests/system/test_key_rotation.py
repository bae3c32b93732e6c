"""Keys change under running readers, by the steps in docs/security.md."""

import os
import re
import signal

import pytest

from support.configs import config_text, reload, serve_config
from support.data import write_pattern
from support.machine import MIB, scaled
from support.readers import Reader, mapping, seeking, streaming, wait_for_progress
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel

PAUSE = scaled(0.01, 0.5)


@pytest.fixture(scope="module")
def tree(module_rig):
    return write_pattern(module_rig.path / "tree/file", 2 * MIB).parent


def report(rig, server, key, *flags):
    return rig.run("penstock", "stats", *rig.client_arguments(server, key=key), *flags).stdout


def users(rig, server, key):
    """The connections of each key file, as one who asks with `key` sees them."""
    source, *options = rig.client_arguments(server, key=key)
    return {row["path"]: row["connections"] for row in rig.stats(source, *options).get("keys", [])}


def replace(rig, key, like):
    rig.new_key(like=like).rename(key)


def hang_up(mount, expected):
    earlier = len(mount.log())
    mount.signal(signal.SIGHUP)
    wait_for(lambda: expected in mount.log()[earlier:], f"'{expected}' in the log")


@pytest.mark.parametrize("scope", [pytest.param("server", marks=pytest.mark.over_rdma), "export"])
def test_a_rotation_stops_no_reader(rig, tree, scope):
    def configure(*keys):
        reload(server, config_text({"tree": tree}, [rig.key, *keys]) if scope == "server"
               else config_text({"tree": tree}, [rig.key]) + "".join(f"key = {key}\n"
                                                                     for key in keys))

    def wait_for_users(counts):
        wanted = {str(rig.key): 0, **{str(key): count for key, count in counts.items()}}
        wait_for(lambda: users(rig, server, rig.key) == wanted, f"the users {wanted}")

    server, old, new = serve_config(rig, {"tree": tree}), rig.new_key(), rig.new_key()
    configure(old)
    keys = [rig.new_key(like=old) for _ in range(2)]
    signalled, forgotten = mounts = [rig.mount(server, key=key) for key in keys]
    readers = [Reader(rig, kind, mount / "tree/file", PAUSE)
               for mount in mounts for kind in (streaming, seeking, mapping)]
    wait_for_progress(readers)

    configure(old, new)
    wait_for_users({old: 4, new: 0})
    for key in keys:
        replace(rig, key, new)
    signalled.signal(signal.SIGHUP)
    wait_for_users({old: 2, new: 2})
    wait_for_progress(readers)
    configure(new)
    wait_for_users({new: 4})
    wait_for_progress(readers)
    assert all(mount.counter("errors") == 0 for mount in mounts)
    assert "changing to the key" in forgotten.log()


def test_stats_names_idle_hosts_to_those_with_a_key_of_the_server(rig, tree):
    team = rig.new_key()
    server = serve_config(rig, {"tree": (tree, team), "again": (tree, team)})
    rig.mount(server, key=team)
    wait_for(lambda: users(rig, server, rig.key) == {str(rig.key): 0, str(team): 2}, "the users")
    assert re.search(rf"^ +1 +2  {team}: {server.address}$",
                     report(rig, server, rig.key, "--interval", 0.01), re.M)
    assert users(rig, server, team) == {}


def test_a_bad_file_or_a_key_that_comes_too_early_leaves_the_old_one_in_use(rig, tree):
    server, key, new = serve_config(rig, {"tree": tree}), rig.new_key(like=rig.key), rig.new_key()
    mount = rig.mount(server, key=key)
    readers = [Reader(rig, seeking, mount / "tree/file", PAUSE)]
    hang_up(mount, "in use already")
    key.write_text("half a key")
    hang_up(mount, f"keeping the old key: {key} is not a key")
    key.chmod(0o644)
    hang_up(mount, "keeping the old key: other users")
    key.unlink()
    hang_up(mount, "keeping the old key: cannot read")
    assert "lost" not in mount.log()
    replace(rig, key, new)
    hang_up(mount, "keeping the old key: the server refuses")
    wait_for_progress(readers)
    reload(server, config_text({"tree": tree}, [new]))
    wait_for_progress(readers)


def test_a_refused_mount_waits_for_its_file(rig, tree):
    server, key, new = serve_config(rig, {"tree": tree}), rig.new_key(like=rig.key), rig.new_key()
    mount = rig.mount(server, key=key)
    readers = [Reader(rig, seeking, mount / "tree/file", PAUSE)]
    wait_for_progress(readers)
    reload(server, config_text({"tree": tree}, [new]))
    wait_for(lambda: "refused our key" in mount.log(), "the refusal")
    replace(rig, key, new)
    wait_for_progress(readers)


def test_a_key_file_that_hangs_holds_up_nothing(rig, tree):
    key = rig.new_key(like=rig.key)
    mount = rig.mount(rig.serve(tree), key=key)
    key.unlink()
    os.mkfifo(key, 0o600)
    for _ in range(3):
        mount.signal(signal.SIGHUP)
        wait_for(lambda: mount.threads("key"), "the thread that reads the key")
    wait_for_progress([Reader(rig, seeking, mount / "tree/file", PAUSE)])
    assert len(mount.threads("key")) == 1


def test_a_successor_in_the_background_finds_a_relative_key_through_a_moved_link(rig, tree):
    new, folder, path = rig.new_key(), rig.directory(), rig.mount_point()
    server = rig.serve(tree, "--key", new)
    (folder / "key").symlink_to(rig.key)
    source, *options = rig.client_arguments(server, key="key", threads=2, memory="16M")
    result = rig.run("penstock", "mount", source, path, *options, prepare=lambda: os.chdir(folder))
    assert result.returncode == 0, result.stderr
    first = rig.stats(path)["pid"]
    os.kill(first, signal.SIGKILL)
    assert rig.stats(path)["pid"] != first
    (folder / "key").unlink()
    (folder / "key").symlink_to(new)
    os.kill(rig.stats(path)["pid"], signal.SIGHUP)
    wait_for(lambda: users(rig, server, new) == {str(rig.key): 0, str(new): 2}, "the new key")
