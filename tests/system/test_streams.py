"""A stream reaches its one reader whole and in order, or both ends fail."""

import os
import shlex
import socket
import subprocess
import time

import pytest

from support.checks import assert_refused
from support.daemons import free_port
from support.data import assert_pattern, pattern, write_pattern
from support.machine import ADDRESS, MIB, PATIENCE, REPOSITORY, TRANSPORT, scaled
from support.processes import run
from support.reading import SMALL, arguments, start_cat
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel

SIZE = scaled(24, 5) * MIB + 77


@pytest.fixture(scope="module")
def data(module_rig):
    return write_pattern(module_rig.path / "data", SIZE)


def serve_output(rig, process, **how):
    """Exports as "stream" what a process writes."""
    with process.stdout:
        return rig.serve(*SMALL, "stream=-", stdin=process.stdout, **how)


def serve_pipe(rig, *more, **how):
    """A server, and the file whose bytes it exports as "stream"."""
    reading, writing = os.pipe()
    with open(reading, "rb") as end:
        server = rig.serve(*SMALL, "stream=-", *more, stdin=end, **how)
    producer = open(writing, "wb", buffering=0)
    rig.defer(producer.close)
    return server, producer


def start_flowing(rig, server, producer, **options):
    cat = start_cat(rig, server, "/stream", **options)
    producer.write(b"first")
    assert cat.read(5) == b"first"
    return cat


def assert_delivered(cat, size=SIZE):
    status, output, errors = cat.finish()
    assert (status, errors) == (0, "")
    assert_pattern(output, "data", size)


def test_a_pipeline_through_three_hosts(rig, data):
    first = serve_output(rig, rig.spawn("cat", data, stdout=subprocess.PIPE))
    relay = start_cat(rig, first, "/stream", checksum="on")
    second = serve_output(rig, relay.process)
    assert_delivered(start_cat(rig, second, "/stream"))
    assert relay.process.wait(PATIENCE) == 0
    for server in first, second:
        server.wait(0)
        assert f"delivered {SIZE} bytes" in server.log()


@pytest.mark.host
@pytest.mark.parametrize("empty", [False, True])
def test_standard_input_that_is_no_pipe(rig, data, empty):
    with open(os.devnull if empty else data, "rb") as file:
        server = rig.serve(*SMALL, "stream=-", stdin=file)
    assert_delivered(start_cat(rig, server, "/stream"), 0 if empty else SIZE)
    server.wait(0)


@pytest.mark.host
def test_a_closed_standard_input_is_refused(rig):
    assert_refused(rig.try_serve("stream=-", prepare=lambda: os.close(0)), 1, "input is closed")


def test_a_server_exits_when_the_last_of_its_fifos_is_delivered(rig):
    fifos = [rig.path / "one", rig.path / "two"]
    for fifo in fifos:
        os.mkfifo(fifo)
    server = rig.serve(*SMALL, *fifos)
    for fifo in fifos:
        assert server.is_running()
        cat = start_cat(rig, server, f"/{fifo.name}")
        time.sleep(0.1)  # a FIFO that has had no writer yet has not ended
        fifo.write_bytes(pattern("data", 1000))
        assert_delivered(cat, 1000)
    server.wait(0)


@pytest.mark.host
def test_a_fifo_whose_next_writer_comes_before_the_read_is_waited_for_at_no_cost(rig):
    os.mkfifo(fifo := rig.path / "fifo")
    server = rig.serve(*SMALL, fifo)
    with server.hanging("read", fifo) as wait_until_hung:
        cat = start_cat(rig, server, "/fifo")
        fifo.write_bytes(b"")  # its hang-up makes the FIFO ready, with nothing to read
        wait_until_hung()
        producer = open(fifo, "wb")
    with producer:
        wait_for(server.is_asleep, "the server to stop trying")
        producer.write(pattern("data", 1000))
    assert_delivered(cat, 1000)
    server.wait(0)


def test_a_second_reader_is_refused_and_other_exports_go_on(rig, data):
    server, producer = serve_pipe(rig, data)
    command = "penstock", "cat", *arguments(rig, server, "/stream")
    assert_refused(rig.run(*command, "--offset", 1), 1, "is a stream")
    cat = start_flowing(rig, server, producer)
    assert_refused(rig.run(*command), 1, "one reader")
    producer.close()
    assert cat.finish() == (0, b"", "")
    assert_refused(rig.run(*command), 1, "one reader")
    assert_delivered(start_cat(rig, server, "/data", "--length", 100), 100)


def test_a_slow_producer_and_a_slow_reader_are_waited_for(rig, data):
    """Side by side, for longer than any limit on silence."""
    quiet, trickle = serve_pipe(rig)
    waiting = start_flowing(rig, quiet, trickle, timeout=scaled(1, 4))
    flood = rig.spawn("cat", data, stdout=subprocess.PIPE)
    flooded = serve_output(rig, flood)
    blocked = start_cat(rig, flooded, "/stream", depth=4)
    spent = quiet.cpu_seconds() + waiting.cpu_seconds()
    time.sleep(5.5)

    assert quiet.cpu_seconds() + waiting.cpu_seconds() - spent < scaled(0.1, 1)
    with open(f"/proc/{flood.pid}/fdinfo/3") as status:
        taken = int(status.readline().split()[1])
    assert MIB < taken < 4 * MIB  # two pipes, the reads in flight, and the producer's own buffer
    assert_delivered(blocked)
    trickle.write(b"!")
    assert waiting.read(1) == b"!"
    trickle.close()
    assert waiting.finish() == (0, b"", "")
    quiet.wait(0)
    flooded.wait(0)


def assert_reader_failed(cat):
    status, _, errors = cat.finish()
    assert status == 1 and "after 5 bytes; the stream is incomplete" in errors


def assert_server_failed(server, producer):
    server.wait(1)
    assert "the stream is incomplete" in server.log()
    with pytest.raises(BrokenPipeError):
        producer.write(b"more")


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_server_that_ends_early_fails_the_reader(rig, ending):
    server, producer = serve_pipe(rig)
    cat = start_flowing(rig, server, producer)
    getattr(server, ending)()
    assert_reader_failed(cat)


def test_a_reader_that_dies_fails_the_server_and_the_producer(rig):
    server, producer = serve_pipe(rig)
    start_flowing(rig, server, producer).process.kill()
    assert_server_failed(server, producer)


def test_a_stream_that_was_received_but_not_written_out_has_failed(rig):
    server, producer = serve_pipe(rig)
    producer.write(b"all of it")
    producer.close()
    with open("/dev/full", "wb") as full:
        assert start_cat(rig, server, "/stream", how={"stdout": full}).finish()[0] == 1
    server.wait(1)


@pytest.mark.host
def test_a_cut_connection_fails_both_ends(rig):
    proxy = rig.proxy()
    server, producer = serve_pipe(rig, behind=proxy)
    cat = start_flowing(rig, proxy, producer)
    proxy.cut()
    assert_reader_failed(cat)
    assert_server_failed(server, producer)


@pytest.mark.host
def test_damage_fails_both_ends_and_is_not_written(rig):
    proxy = rig.proxy()
    server, producer = serve_pipe(rig, behind=proxy)
    cat = start_flowing(rig, proxy, producer)
    proxy.to_client.flip(b"fragile")
    producer.write(b"fragile")
    status, output, errors = cat.finish()
    assert (status, output) == (1, b"") and "checksum" in errors
    assert_server_failed(server, producer)


@pytest.fixture(scope="module")
def ssh(module_rig):
    """The ssh command for a server of our own, which sees an /etc/passwd of our own."""
    home, port = module_rig.directory("home"), free_port()
    (home / ".ssh").mkdir()
    (home / "passwd").write_text(f"root:x:0:0::{home}:/bin/sh\n")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "identity")
    (home / "identity.pub").rename(home / ".ssh/authorized_keys")
    run("dropbearkey", "-t", "ed25519", "-f", home / "host_key")
    module_rig.spawn("unshare", "--mount", "sh", "-c",
                     'mount --bind passwd /etc/passwd && exec dropbear -FEs -r "$PWD/host_key" '
                     f"-P pid -p {ADDRESS}:{port}", cwd=home, stderr=subprocess.DEVNULL)

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex((ADDRESS, port))

    wait_for(listens, "the ssh server")
    return (f"ssh -F none -p {port} -i {home}/identity -oIdentitiesOnly=yes -oBatchMode=yes "
            f"-oUserKnownHostsFile={home}/known -oStrictHostKeyChecking=no -oLogLevel=error "
            "-oKexAlgorithms=curve25519-sha256")


def stream_over_ssh(rig, ssh, producer, consumer, options=f"transport={TRANSPORT}"):
    return subprocess.run(
        [REPOSITORY / "examples/stream_over_ssh.sh", "-p", str(free_port()), "-o", options,
         f"root@{ADDRESS}", producer, consumer], capture_output=True, timeout=PATIENCE,
        env={**os.environ, "PATH": f"{rig.programs}:{os.environ['PATH']}", "PENSTOCK_SSH": ssh,
             "PENSTOCK_SERVER": rig.programs / "penstockd"})


def test_the_ssh_script(rig, ssh, data):
    awkward = rig.path / "it's $HOME; \"quoted\""
    awkward.symlink_to(data)
    result = stream_over_ssh(rig, ssh, f"cat {shlex.quote(str(awkward))}", "cat")
    assert result.returncode == 0, result.stderr
    assert_pattern(result.stdout, "data", SIZE)


@pytest.mark.host
@pytest.mark.parametrize("producer, consumer, options, complaint", [
    ("echo some; cat {signal}; false | cat", "read; : >{signal}; cat", "", b"stream is incomplete"),
    ("echo all", "cat; false", "", b"delivered 4 bytes"),
    ("sleep 100", "cat", "depth=0", b"bad depth")])
def test_the_ssh_script_fails_if_any_stage_does(rig, ssh, producer, consumer, options, complaint):
    os.mkfifo(signal := rig.path / "signal")
    commands = (command.format(signal=signal) for command in (producer, consumer))
    result = stream_over_ssh(rig, ssh, *commands, options)
    assert result.returncode == 1 and complaint in result.stderr, result.stderr
