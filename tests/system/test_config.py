"""The config file, keys for single exports, and exports that are away."""

import errno
import os
import re
import shutil
from pathlib import Path

import pytest

from support.checks import assert_refused, fails_with
from support.configs import listed, serve_config
from support.data import assert_pattern, write_pattern
from support.machine import ADDRESS
from support.processes import run

pytestmark = pytest.mark.one_kernel

VERSION_1 = Path(__file__).parent / "fixtures/version-1"
WAYS_TO_SAVE = {
    "as released": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
    "in capitals": lambda text: re.sub(r"(?m)^\[?\w+|auto", lambda word: word[0].upper(), text),
    "loosely": lambda text: re.sub(r"(?m)^(\[.*)\]", r"\1 ]", text).replace(" = ", "=\t").replace(
        "\n", f"  # {'long ' * 60}\n\n \t"),
}


@pytest.mark.host
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_the_files_of_version_1_are_read_however_they_were_saved(rig, way):
    folder = shutil.copytree(VERSION_1, rig.path / "etc")
    config = folder / "penstockd.conf"
    config.write_bytes(WAYS_TO_SAVE[way](config.read_text()).encode())
    for key in folder.glob("*.key"):
        key.chmod(0o600)
    write_pattern(folder / "tree/file", 100)
    write_pattern(folder / "image", 4096)
    server = rig.serve("--config", config, key=None, address="127.0.0.2")
    assert f"127.0.0.1:{server.port}" in server.log()
    assert listed(rig, server, key=folder / "server.key") == ["Team Image", "datasets"]
    assert listed(rig, server, key=folder / "team.key") == ["Team Image"]


@pytest.mark.host
@pytest.mark.parametrize("text, line, cause", [
    ("port = 1", 1, "no section"),
    ("[serve]", 1, "unknown section"),
    ("[export]", 1, "export NAME"),
    ("[server", 1, "end with"),
    ("[server]\n\n# note\nport = 70000", 4, "port.*65535"),
    ("[server]\nport = 1\nPort = 2", 3, "twice"),
    ("[server]\nhelp = yes", 2, "unknown setting"),
    ("[server]\nport 7440", 2, "NAME = VALUE"),
    ("[server]\nkey = absent.key\n[export a]\npath = .", 2, "absent.key"),
    ("[export a]\npath =", 2, "needs a value"),
    ("[export a]\npath = '/srv'", 2, "quotes"),
    ("[export a]\npath = .\nport = 1", 3, "path and key"),
    ("[export a]\npath = /" + "x" * 200, 2, "longer"),
    ("[export a]\n[export b]\npath = .", 1, "no path"),
    ("[export a]\npath = .\n[export a]\npath = ..", 3, "both have the name"),
    ("[export a/b]\npath = .", 1, "cannot be the name"),
    ("[export a]\npath = /dev/null", 1, "no block device"),
    ("[\0s\0e\0r\0", 1, "UTF-8"),
])
def test_a_mistake_is_named_with_its_file_and_line(rig, text, line, cause):
    config = rig.path / "bad.conf"
    config.write_text(text)
    assert_refused(rig.try_serve("--config", config), 1, f"{config}:{line}: ", cause)


@pytest.mark.host
def test_a_config_that_is_missing_or_empty_or_has_no_key(rig):
    config = rig.path / "penstockd.conf"
    assert_refused(rig.try_serve("--config", config), 1, config, "no such")
    assert_refused(rig.try_serve("--config", rig.path), 1, rig.path, "directory")
    config.write_text("[server]\n")
    assert_refused(rig.try_serve("--config", config), 1, config, "exports nothing")
    config.write_text("[export here]\npath = .\n")
    home = rig.directory("home", 4242)
    assert_refused(rig.run("penstockd", "--config", config, "--listen", ADDRESS, user=4242,
                           env={"XDG_CONFIG_HOME": str(home)}), 1, "keygen", home)
    assert not os.listdir(home)


@pytest.mark.host
def test_an_exports_key_opens_that_export_alone(rig):
    team = rig.new_key()
    ours, theirs = (write_pattern(rig.path / name, 4096) for name in ("ours", "theirs"))
    server = serve_config(rig, {"ours": (ours, team), "theirs": (theirs, rig.new_key())})
    mount = rig.mount(server, key=team)
    assert os.listdir(mount.path) == ["ours"]
    assert_pattern((mount / "ours").read_bytes(), "ours", 4096)
    with fails_with(errno.ENOENT):
        (mount / "theirs").read_bytes()
    assert listed(rig, server) == ["ours", "theirs"]


def test_exports_that_are_away_give_eio_until_they_return(rig):
    here = write_pattern(rig.path / "here", 4096)
    server = serve_config(rig, {name: rig.path / name for name in ("here", "drive", "tree")})
    assert re.search("drive: cannot reach.*\n.*tree: cannot reach", server.log())
    mount = rig.mount(server, attr_timeout=0)
    assert sorted(os.listdir(mount.path)) == ["drive", "here", "tree"]
    assert_pattern((mount / "here").read_bytes(), "here", 4096)
    for name in "drive", "tree/file":
        with fails_with(errno.EIO):
            (mount / name).read_bytes()

    (rig.path / "drive").symlink_to(rig.loop(here))
    write_pattern(rig.path / "tree/file", 100)
    assert_pattern((mount / "drive").read_bytes(), "here", 4096)
    assert_pattern((mount / "tree/file").read_bytes(), "file", 100)


@pytest.mark.host
@pytest.mark.parametrize("below", ["", "sub"], ids=["the mount point", "a folder beneath it"])
def test_an_fstab_mount_point_with_nothing_mounted_is_not_an_empty_folder(rig, below):
    point, fstab = rig.directory("with space"), rig.path / "fstab"
    (point / "sub").mkdir()
    write_pattern(rig.path / "volume" / below / "file", 100)
    fstab.write_text("tmpfs {}/ tmpfs noauto\n".format(str(point).replace(" ", r"\040")))
    server = serve_config(rig, {"tree": point / below}, prefix=[
        "unshare", "--mount", "sh", "-c", f'mount --bind {fstab} /etc/fstab && exec "$@"', "sh"])
    beside_server = ["nsenter", "--mount", f"--target={server.pid}"]
    assert "nothing is mounted" in server.log()
    mount = rig.mount(server, attr_timeout=0)
    with fails_with(errno.EIO):
        os.listdir(mount / "tree")
    run(*beside_server, "mount", "--bind", rig.path / "volume", point)
    assert_pattern((mount / "tree/file").read_bytes(), "file", 100)
    run(*beside_server, "umount", "--lazy", point)
    with fails_with(errno.EIO):
        os.listdir(mount / "tree")
