"""Keys: making them, finding them, and serving nothing without one."""

import os
import re
import stat
from pathlib import Path

import pytest

from support.checks import assert_refused
from support.data import assert_pattern, write_pattern
from support.machine import ADDRESS
from support.processes import unused_users

pytestmark = pytest.mark.one_kernel

USER = next(unused_users)


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", 4096)


@pytest.fixture(scope="module")
def server(module_rig, image):
    return module_rig.serve(image)


def assert_is_key(path):
    assert re.fullmatch(r"[0-9a-fA-F]{64}\n?", path.read_text())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def assert_serves(mount):
    assert_pattern((mount / "image").read_bytes(), "image", 4096)


def test_keygen_makes_private_distinct_keys_and_any_of_the_servers_keys_opens_it(rig, image):
    keys = [rig.path / "old", rig.path / "new"]
    for key in keys:
        assert rig.run("penstock", "keygen", key, umask=0).returncode == 0
        assert_is_key(key)
    assert keys[0].read_text() != keys[1].read_text()
    server = rig.serve(image, "--key", keys[1], key=keys[0])
    for key in keys:
        assert_serves(rig.mount(server, key=key))


def test_keygen_never_overwrites(rig):
    before = rig.key.read_text()
    assert_refused(rig.run("penstock", "keygen", rig.key), 1, rig.key.name, "exists")
    assert rig.key.read_text() == before
    (rig.path / "link").symlink_to(rig.path / "elsewhere")
    assert_refused(rig.run("penstock", "keygen", rig.path / "link"), 1, "link")
    assert not (rig.path / "elsewhere").exists()


def test_a_wrong_key_is_refused_and_the_server_goes_on(rig, server):
    assert_refused(rig.try_mount(*rig.client_arguments(server, key=rig.key)), 1, "key", "copy")
    assert_serves(rig.mount(server))


@pytest.mark.parametrize("spoil, cause", [
    (lambda key: key.chmod(0o640), "chmod"), (lambda key: key.chmod(0o604), "chmod"),
    (lambda key: key.write_text(""), "hex|keygen"),
    (lambda key: key.write_text("a" * 63), "hex|keygen"),
    (lambda key: key.write_text("a" * 65), "hex|keygen"),
    (lambda key: key.write_text("z" * 64), "hex|keygen"), (Path.unlink, "no such|not exist")],
    ids=["group", "others", "empty", "short", "long", "not hex", "missing"])
def test_both_ends_refuse_a_bad_key_file(rig, server, image, spoil, cause):
    key = rig.new_key(like=server.key)
    spoil(key)
    assert_refused(rig.try_serve(image, key=key), 1, key.name, cause)
    assert_refused(rig.try_mount(*rig.client_arguments(server, key=key)), 1, key.name, cause)


def test_the_server_makes_a_users_default_key_once_and_says_how_to_copy_it(rig, image):
    config = rig.directory("home", USER) / "config"
    server = rig.serve(image, key=None, user=USER, env={"XDG_CONFIG_HOME": str(config)})
    key = config / "penstock/key"
    assert_is_key(key)
    assert str(key) in server.log() and re.search("copy|scp", server.log(), re.I)
    assert key.read_text().strip() not in server.log()
    copy = rig.new_key(like=key)
    server.stop()
    server.start()
    assert_serves(rig.mount(server, key=copy))


@pytest.mark.guest
def test_roots_default_key(rig, image):
    key = Path("/etc/penstock/key")
    server = rig.serve(image, key=None)
    rig.defer(os.unlink, key)
    assert_is_key(key)
    assert_serves(rig.mount(server))


def test_a_proof_cannot_be_relayed_from_an_address_that_is_no_alias(rig, server):
    relay = rig.proxy()
    relay.server = server
    assert_refused(rig.try_mount(*rig.client_arguments(relay)), 1, f"--alias.*{ADDRESS}|alias")


def test_an_alias_is_accepted_and_the_key_never_travels(rig, image):
    proxy, traffic = rig.proxy(), []
    proxy.to_server.observe = proxy.to_client.observe = traffic.append
    rig.serve(image, behind=proxy)
    assert_serves(rig.mount(proxy))
    digits = rig.key.read_text().strip()
    assert digits.encode() not in b"".join(traffic).lower()
    assert bytes.fromhex(digits) not in b"".join(traffic)
