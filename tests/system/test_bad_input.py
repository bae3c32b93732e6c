"""Bad input gets one line with the cause and the remedy, a non-zero exit and no mount."""

import os
import re
import socket

import pytest

from support.checks import assert_refused
from support.daemons import free_port
from support.data import write_pattern
from support.machine import ADDRESS

pytestmark = pytest.mark.one_kernel

FAILED, WRONG_USAGE = 1, 2


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "tree/image", 4096)


@pytest.fixture(scope="module")
def server(module_rig, image):
    return module_rig.serve(image, image.parent)


def test_a_missing_export(rig, image):
    assert_refused(rig.try_serve(image, rig.path / "absent"), FAILED, "absent", "no such|not exist")


def test_an_export_that_is_neither_drive_nor_tree(rig):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(rig.path / "socket"))
        assert_refused(rig.try_serve(rig.path / "socket"), FAILED, "socket", "directory")


def test_an_export_that_the_server_may_not_read(rig):
    secret = write_pattern(rig.path / "secret", 4096)
    secret.chmod(0o600)
    assert_refused(rig.try_serve(secret, user=4242), FAILED, "secret", "permission")


def test_two_exports_of_one_name(rig, image):
    result = rig.try_serve(image, write_pattern(rig.path / "image", 4096))
    assert result.returncode in (FAILED, WRONG_USAGE)
    assert_refused(result, result.returncode, "image", "NAME=")


@pytest.mark.parametrize("name", ["..", "x" * 256], ids=["dots", "long"])
def test_a_name_that_no_file_can_have(rig, image, name):
    result = rig.try_serve(f"{name}={image}")
    assert result.returncode in (FAILED, WRONG_USAGE)
    assert_refused(result, result.returncode, "name")


def test_no_export(rig):
    assert_refused(rig.try_serve(), WRONG_USAGE, "export|PATH")


def test_a_port_in_use(rig, server, image):
    assert_refused(rig.try_serve(image, port=server.port), FAILED, server.port, "in use", "--port")


def test_an_address_of_another_host(rig, image):
    assert_refused(rig.try_serve(image, "--listen", "203.0.113.9"), FAILED, "203.0.113.9", "listen")


@pytest.mark.parametrize("words", [
    ["--colour"], ["--port", "70000"], ["--workers", "0"], ["--memory", "lots"],
    ["--cpus", "3-1"], ["--transport", "pigeon"], ["--workers"]], ids=" ".join)
def test_an_unknown_or_malformed_flag(rig, image, words):
    assert_refused(rig.try_serve(image, *words), WRONG_USAGE, words[0].lstrip("-"))


@pytest.mark.parametrize("option", [
    "colour=red", "depth", "depth=0", "depth=-1", "depth=8x", "depth=99999999999999999999",
    "readahead=1Q", "memory=", "memory=99999999999999G", "threads=0", "cpus=3-1", "poll=soon",
    "transport=pigeon", "tos=256", "port=65536", "cache=some", "checksum=maybe", "timeout=-1",
    "attr_timeout=nan", "negative_timeout=-1", "immutable=7", "uid=-2", "mode=999"])
def test_an_unknown_or_malformed_option(rig, server, option):
    source, flag, good = rig.client_arguments(server)
    assert_refused(rig.try_mount(source, flag, f"{good},{option}"), WRONG_USAGE,
                   option.partition("=")[0])


def test_a_cpu_that_the_machine_lacks(rig, server):
    result = rig.try_mount(*rig.client_arguments(server, cpus=os.cpu_count() + 7))
    assert result.returncode in (FAILED, WRONG_USAGE)
    assert_refused(result, result.returncode, "cpu")


@pytest.mark.parametrize("source", ["localhost", ":/", "[::1:/"])
def test_a_malformed_source(rig, source):
    assert_refused(rig.try_mount(source, "-o", f"key={rig.key},port={free_port()}"), WRONG_USAGE,
                   "HOST:/")


@pytest.mark.parametrize("words", [["frobnicate"], ["mount"], ["keygen"]], ids=" ".join)
def test_a_wrong_command_line(rig, words):
    assert_refused(rig.run("penstock", *words), WRONG_USAGE, words[0])


@pytest.mark.parametrize("program", ["penstock", "penstockd"])
def test_help(rig, program):
    result = rig.run(program, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert program in result.stdout


def test_control_characters_stay_inside_the_one_line(rig):
    result = rig.try_serve(rig.path / "two\nlines %s%n \x1b[31m")
    assert_refused(result, FAILED, "two.*lines %s%n")
    assert "\x1b" not in result.stderr


def test_no_server(rig, server):
    port = free_port()
    assert_refused(rig.try_mount(*rig.client_arguments(server, port=port)), FAILED,
                   re.escape(ADDRESS), port, "penstockd")


def test_something_else_on_the_port(rig, server):
    with socket.create_server((ADDRESS, free_port())) as listener:
        def answer():
            with listener.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9)
                connection.recv(4096)

        rig.fork(answer)
        arguments = rig.client_arguments(server, port=listener.getsockname()[1], transport="tcp")
        assert_refused(rig.try_mount(*arguments), FAILED, "penstock.*(protocol|penstock)")


@pytest.mark.parametrize("path, cause", [
    ("/absent", "no such|not exist|no export"), ("/tree/absent", "no such|not exist"),
    ("/image", "mount .*:/"), ("/tree/image", "directory")])
def test_a_source_that_is_no_directory(rig, server, path, cause):
    assert_refused(rig.try_mount(*rig.client_arguments(server, path)), FAILED, path, cause)


@pytest.mark.parametrize("name, cause", [("absent", "no such|not exist"), ("file", "directory")])
def test_a_bad_mount_point(rig, server, name, cause):
    (rig.path / "file").touch()
    path = rig.mount_point(rig.path / name)
    assert_refused(rig.run("penstock", "mount", *rig.client_arguments(server), path), FAILED,
                   name, cause)


def test_stats_of_something_that_is_not_our_mount(rig):
    assert_refused(rig.run("penstock", "stats", rig.path), FAILED, "mount")


@pytest.mark.host
def test_rdma_without_a_device(rig, server, image):
    assert_refused(rig.try_mount(*rig.client_arguments(server, transport="rdma")), FAILED,
                   "RDMA", "device", "tcp|auto")
    assert_refused(rig.try_serve(image, "--transport", "rdma"), FAILED,
                   "RDMA", "device", "tcp|auto")
