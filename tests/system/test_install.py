"""Built from a clone and installed by meson or as Debian packages, Penstock does its job."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support.data import assert_pattern, write_pattern
from support.machine import MIB, REPOSITORY
from support.processes import run
from support.sandbox import Sandbox, clone, shown

pytestmark = [pytest.mark.install, pytest.mark.host, pytest.mark.time_limit(300)]
PACKAGES = Path(os.environ.get("PENSTOCK_PACKAGES", ""))
PROGRAMS = "penstock", "penstockd", "mount.penstock"


def install_with_meson(rig, machine):
    source = clone(rig)
    machine.run("meson setup build --buildtype=plain -Dtests=disabled && meson install -C build && "
                "ldconfig && systemd-sysusers", source)
    shutil.rmtree(source)


def install_packages(rig, machine):
    machine.run("dpkg --install --no-triggers --force-unsafe-io --path-include='*' *.deb", PACKAGES)


@pytest.fixture(scope="module", params=[install_with_meson, install_packages])
def machine(request, module_rig):
    machine = Sandbox(module_rig)
    request.param(module_rig, machine)
    write_pattern(machine / "srv/datasets/file", 3 * MIB)
    machine.start("penstockd --listen 127.0.0.1 /srv/datasets")
    machine.wait_until("penstock ls storage1:/")
    return machine


def test_mount_and_fstab(machine):
    options = {"defaults": "defaults", "generic": "ro,_netdev,nofail,noatime,noexec,x-note=1",
               "ours": "depth=8,immutable", "later": "noauto,user"}
    (machine / "etc/fstab").write_text("".join(
        f"storage1:/datasets /mnt/{name} penstock {words}\n" for name, words in options.items()))
    listing = "findmnt --types fuse.penstock --noheadings --raw --output SOURCE,TARGET"
    machine.run(f"cd /mnt; mkdir typed {' '.join(options)}; mount -a; mount -a")
    assert machine.run(listing).splitlines() == [
        f"storage1:/datasets /mnt/{name}" for name in ("defaults", "generic", "ours")]
    machine.run("mount /mnt/later; mount -t penstock storage1:/datasets /mnt/typed")
    for name in *options, "typed":
        assert_pattern((machine / f"mnt/{name}/file").read_bytes(), "file", 3 * MIB)
    machine.run("umount /mnt/*")
    machine.wait_until(f"! {listing} && ! pidof mount.penstock")


def test_help_versions_and_manual_pages(machine):
    versions = {machine.run(f"{program} --version").split()[1] for program in PROGRAMS}
    for path in "debian/changelog", "penstock.spec":
        versions.add(re.search(r"(?m)^(penstock \(|Version: +)([\d.]+)",
                               (REPOSITORY / path).read_text())[2])
    assert len(versions) == 1
    machine.run("man --where penstockd.conf; man --where libpenstock")
    for program in PROGRAMS:
        page = machine.run(f"zcat -f $(man --where {program})").replace("\\-", "-")
        usage = machine.run(f"{program} --help")
        assert usage.startswith("Usage:")
        for word in re.findall(r"--(?!help)[a-z-]+|[a-z_]+(?==)|(?<=  penstock )[a-z]+", usage):
            assert rf"\fB{word}\fR" in page, f"the page of {program} lacks {word}"


@pytest.mark.parametrize("line, expected", [
    ("penstock ke", "keygen"), ("penstock cat --of", "--offset"), ("penstockd --con", "--config"),
    ("penstock check --li", "--link-speed"),
    ("penstock mount -o depth=8,imm", "depth=8,immutable"), ("penstockd --transport r", "rdma")])
def test_completion(machine, line, expected):
    assert expected == machine.run("""
        set +e
        . /usr/share/bash-completion/bash_completion
        COMP_WORDS=($COMP_LINE) COMP_POINT=${#COMP_LINE} COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        __load_completion $COMP_WORDS
        _$COMP_WORDS $COMP_WORDS "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}" """, COMP_LINE=line)


def test_a_program_builds_against_the_library(machine):
    (machine / "run/version.c").write_text(
        "#include <penstock.h>\n#include <stdio.h>\nint main(void) { puts(penstock_version()); }")
    version = machine.run("cc version.c $(pkg-config --cflags --libs penstock); ./a.out", "/run")
    assert machine.run("penstock --version") == f"penstock {version}"


def test_the_packages_satisfy_lintian():
    assert len(list(PACKAGES.glob("*.deb"))) == 4
    run("lintian", "--allow-root", "--fail-on=error,warning", *PACKAGES.glob("*.changes"))


def test_the_client_builds_without_the_servers_libraries(rig):
    machine, source = Sandbox(rig), clone(rig)
    machine.run("""
        rm -r /usr/include/{liburing*,ini.h} /usr/lib/*/pkgconfig/{liburing,inih,libsystemd}.pc
        meson setup build --buildtype=plain -Dserver=false --prefix=/mnt
        meson install -C build""", source)
    assert os.listdir(machine / "mnt/bin") == ["penstock"]
    write_pattern(machine / "srv/image", MIB)
    machine.start(f"{rig.programs}/penstockd --listen 127.0.0.1 --key {rig.key} /srv/image")
    machine.run(f"/mnt/sbin/mount.penstock storage1:/ /mnt/include -o key={rig.key}")
    assert_pattern((machine / "mnt/include/image").read_bytes(), "image", MIB)


def test_the_commands_of_the_readme(machine):
    output = machine.run(shown("../README.md", "Run", 1))
    assert re.search(rf"{3 * MIB} .* file", output) and "storage1:/" in output
