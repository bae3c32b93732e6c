"""A log that nobody reads holds nothing up."""

import fcntl
import os
import re
import socket

from support.daemons import Server, free_port
from support.data import assert_pattern, write_pattern
from support.machine import ADDRESS, MIB
from support.waiting import wait_for


class FullPipe:
    def __init__(self, rig):
        self.reader, self.writer = os.pipe()
        rig.defer(os.close, self.reader)
        rig.defer(os.close, self.writer)
        os.set_blocking(self.reader, False)
        os.write(self.writer, b"\n" * fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, 4096))
        self.text = ""

    def become_stderr(self):
        os.dup2(self.writer, 2)

    def read_until(self, pattern):
        def has_come():
            try:
                while True:
                    self.text += os.read(self.reader, MIB).decode()
            except BlockingIOError:
                return re.search(pattern, self.text)

        return wait_for(has_come, f"'{pattern}' in the log")


def serve_into(rig, pipe):
    image = write_pattern(rig.path / "image", MIB)
    server = Server(rig, [image, "--memory", "8M"], ADDRESS, free_port(), rig.key,
                    prepare=pipe.become_stderr)

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex((server.address, server.port))

    rig.defer(server.close)
    server.launch(is_listening)
    return server


def test_a_server_whose_log_is_full_refuses_serves_and_stops(rig):
    pipe = FullPipe(rig)
    server = serve_into(rig, pipe)
    refused = rig.run("penstock", "ls", *rig.client_arguments(server, key=rig.new_key()))
    assert refused.returncode and "key" in refused.stderr
    mount = rig.mount(server)
    assert_pattern((mount / "image").read_bytes(), "image", MIB)
    assert os.get_blocking(pipe.writer)
    mount.unmount()
    server.stop()


def test_a_mount_whose_log_is_full_reconnects_and_says_so_later(rig):
    pipe = FullPipe(rig)
    server = rig.serve(write_pattern(rig.path / "image", MIB))
    mount = rig.mount(server, threads=1, how={"prepare": pipe.become_stderr})
    server.kill()
    server.start()
    assert_pattern(rig.fork((mount / "image").read_bytes).result(), "image", MIB)
    pipe.read_until("(?s)lost.*reconnected")
