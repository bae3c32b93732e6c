"""Without privileges: a user's own mount, a low memlock or memory limit, io_uring forbidden."""

import errno
import os
import re
import resource
import subprocess

import pytest
import seccomp

from support.cgroups import MemoryCgroup
from support.checks import assert_refused, fails_with
from support.daemons import mount_entry
from support.data import assert_pattern, assert_same, pattern, write_pattern
from support.machine import KIB, MIB
from support.processes import confine, run, unused_users

SIZE = 3 * MIB + 1


def memlock(size):
    return {"user": next(unused_users), "limits": {resource.RLIMIT_MEMLOCK: size}}


def least_limit_named(result):
    return min(map(int, re.findall(r"to (\d+) KiB", result.stderr))) * KIB


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


@pytest.fixture(scope="module")
def server(module_rig, image):
    return module_rig.serve(image)


def forbid_io_uring():
    """As the default seccomp profiles of Docker and containerd do."""
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in "io_uring_setup", "io_uring_enter", "io_uring_register":
        rules.add_rule(seccomp.ERRNO(errno.EPERM), call)
    rules.load()


def test_the_server_says_that_io_uring_is_forbidden(rig, image):
    assert_refused(rig.try_serve(image, prepare=forbid_io_uring), 1, "io_uring",
                   "seccomp|io_uring_disabled")


def test_the_client_needs_no_io_uring(rig, server):
    mount = rig.mount(server, how={"prepare": forbid_io_uring})
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)


def test_the_server_shrinks_to_debians_memlock_limit(rig, image):
    server = rig.serve(image, memory=None, **memlock(8 * MIB))
    assert re.search("memlock|ulimit -l", server.log(), re.I)
    key = rig.new_key(like=server.key)
    assert_pattern((rig.mount(server, key=key) / "image").read_bytes(), "image", SIZE)


def test_a_server_that_restarts_at_once_gets_its_buffers_again(rig, image):
    server = rig.serve(image, memory=None, **memlock(8 * MIB))
    buffers = len(server.ring_buffers())
    for end in server.stop, server.kill:
        end()
        server.start()
        assert len(server.ring_buffers()) == buffers > 0


def test_the_server_names_a_memlock_limit_that_is_enough(rig, image):
    result = rig.try_serve(image, **memlock(64 * KIB))
    assert_refused(result, 1, "memlock|ulimit -l")
    needed = least_limit_named(result)
    server = rig.serve(image, memory=None, **memlock(needed))
    key = rig.new_key(like=server.key)
    assert_pattern((rig.mount(server, key=key) / "image").read_bytes(), "image", SIZE)


@pytest.mark.host
@pytest.mark.unsanitized  # the shadow memory would not fit
def test_default_buffers_fit_a_small_cgroup(rig):
    def small():
        return {"prepare": MemoryCgroup(rig, 48 * MIB).enter}

    size = 64 * MIB
    server = rig.serve(write_pattern(rig.path / "large", size), memory=None, **small())
    mount = rig.mount(server, memory=None, how=small())
    assert_pattern((mount / "large").read_bytes(), "large", size)
    assert "memory is short" in server.log() and "memory is short" in mount.log()
    source = rig.client_arguments(server, "/large")
    assert_pattern(rig.run("penstock", "cat", *source, text=False, **small()).stdout, "large", size)
    for command in "bench", "check":
        result = rig.run("penstock", command, *source, "--seconds", 0.02, **small())
        assert result.returncode in (0, 3), result.stderr


@pytest.mark.host
@pytest.mark.unsanitized
def test_buffers_that_a_cgroup_would_kill_for_are_refused(rig, server, image):
    how = {"prepare": MemoryCgroup(rig, 48 * MIB).enter}
    assert_refused(rig.try_serve(image, "--workers", 2, "--memory", "48M", **how), 1, "--memory")
    assert_refused(rig.try_mount(*rig.client_arguments(server, memory="48M", transport="tcp"),
                                 **how), 1, "memory=")


def mount_as_user(rig, server, how, **options):
    return rig.mount(server, how=how, key=rig.new_key(how["user"], server.key), memory=None,
                     **options)


def cat_as(user, path):
    return run("cat", path, text=False, preexec_fn=confine(user))


@pytest.mark.guest
def test_a_users_mount_fits_debians_memlock_limit_and_is_for_that_user_alone(rig, server):
    how = {**memlock(8 * MIB), "user": 65534}
    owner = how["user"]
    config = rig.directory("config", owner)
    (config / "penstock").mkdir()
    rig.new_key(owner, server.key).rename(config / "penstock/key")
    how["env"] = {"XDG_CONFIG_HOME": str(config)}
    mount = rig.mount(server, key=None, memory=None, how=how)

    assert mount.stats()["memory"] <= 8 * MIB
    assert_same(cat_as(owner, mount / "image"), pattern("image", SIZE))
    assert run("stat", "-c", "%u %a", mount / "image", preexec_fn=confine(owner)) == "65534 400\n"
    assert "allow_other" not in mount_entry(mount.path)[2]
    with fails_with(errno.EACCES):
        os.listdir(mount.path)
    assert subprocess.run(["ls", mount.path], preexec_fn=confine(4242)).returncode

    run("fusermount3", "-u", mount.path, preexec_fn=confine(owner))
    mount.wait()
    assert not mount_entry(mount.path)


@pytest.mark.guest
def test_a_memlock_limit_too_low_for_rdma(rig, server):
    how = {**memlock(64 * KIB), "user": 65534}
    arguments = rig.client_arguments(server, transport="rdma", key=rig.new_key(65534, server.key))
    result = rig.try_mount(*arguments, **how)
    assert_refused(result, 1, "memlock|ulimit -l")
    enough = mount_as_user(rig, server, {**memlock(least_limit_named(result)), "user": 65534})
    assert_same(cat_as(65534, enough / "image"), pattern("image", SIZE))

    mount = mount_as_user(rig, server, how, expect="tcp")
    assert re.search("memlock|ulimit -l", mount.log(), re.I)
    assert_same(cat_as(65534, mount / "image"), pattern("image", SIZE))
    mount.stop()
    assert not mount_entry(mount.path)
