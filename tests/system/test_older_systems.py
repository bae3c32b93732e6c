"""What Rocky 9 and Ubuntu 22.04 need: RPMs, and a client for their C library and libfuse."""

import pytest

from support.conda import conda
from support.data import assert_pattern, write_pattern
from support.machine import MIB
from support.processes import run
from support.sandbox import Sandbox, clone

pytestmark = [pytest.mark.cluster, pytest.mark.host, pytest.mark.time_limit(600)]

# Debian's rpm lacks these macros, and knows nothing of the packages that are installed.
RPM_MACROS = """
%meson meson setup build --prefix=%{_prefix} --libdir=%{_libdir} --auto-features=enabled
%meson_build meson compile -C build
%meson_install meson install -C build --destdir %{buildroot}
%systemd_post() :
%systemd_preun() :
%systemd_postun_with_restart() :
"""


def test_the_client_on_libfuse_3_10_and_the_headers_of_glibc_2_34_and_linux_5_14(rig):
    old, source = conda("libfuse=3.10.4", "sysroot_linux-64=2.34"), clone(rig)
    headers = old / "x86_64-conda-linux-gnu/sysroot/usr/include"
    run("meson", "setup", source / "build", source, "-Dserver=false", "-Dtests=disabled",
        "-Dwerror=true", f"-Dc_args=-isystem {headers}", f"-Dpkg_config_path={old}/lib/pkgconfig")
    run("meson", "compile", "-C", source / "build")
    for program in "penstock", "mount.penstock", "libpenstock.so":
        needs = run("objdump", "--dynamic-syms", source / "build" / program)
        assert "GLIBC_2.35" not in needs and "GLIBC_2.36" not in needs

    write_pattern(rig.path / "tree/file", 3 * MIB)
    server = rig.serve(rig.path / "tree")
    rig.programs = source / "build"
    mount = rig.mount(server)
    assert "libfuse3.so.3.10.4" in mount.proc("maps").read_text()
    assert [path.name for path in (mount / "tree").iterdir()] == ["file"]
    assert_pattern((mount / "tree/file").read_bytes(), "file", 3 * MIB)


@pytest.mark.parametrize("choice", ["with", "without"])
def test_the_rpms_build_and_mount(rig, choice):
    machine = Sandbox(rig)
    (machine / "run/.rpmmacros").write_text(RPM_MACROS)
    write_pattern(machine / "srv/image", MIB)
    packages = machine.run(f"""
        tar --create --gzip --transform 's,^.,penstock-0.1.0,' --file /run/penstock-0.1.0.tar.gz .
        rpmbuild -tb --quiet --nodeps --{choice} server /run/penstock-0.1.0.tar.gz >&2
        rpm --install --nodeps --force-debian /run/rpmbuild/RPMS/*/*.rpm >&2
        rpm --query --all --queryformat '%{{name}} '""", clone(rig))
    assert ("penstock-server" in packages) == (choice == "with")
    server = "penstockd" if choice == "with" else rig.programs / "penstockd"
    machine.start(f"{server} --listen 127.0.0.1 /srv/image")
    machine.wait_until("test -s /etc/penstock/key")
    machine.run("mount -t penstock storage1:/ /mnt")
    assert_pattern((machine / "mnt/image").read_bytes(), "image", MIB)
