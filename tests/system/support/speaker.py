"""A client that reads over TCP by hand: cheap, and free to misbehave."""

import json
import socket
import struct
from collections import namedtuple

from .machine import MIB
from .wire import OPEN, Peer, sealed

PING, READ, STATS = 1, 4, 9
SHOW_STREAMS = 32
STATUS_IO = 1
REPLY_HEAD = struct.Struct("<4xBxH16x")

Reply = namedtuple("Reply", "status tag body payload")


class Speaker(Peer):
    """Connected, but it says nothing until it is told to."""

    def __init__(self, server):
        super().__init__(socket.create_connection((server.address, server.port)))
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server, self.identity = server, b""
        self.name = "{}:{}".format(*self.connection.getsockname())
        server.rig.defer(self.__exit__)

    def request(self, operation, tag=0, offset=0, length=0, path="", flags=0):
        head = struct.pack("<BBH16sQI12x", operation, flags, tag, self.identity, offset, length)
        self.send(sealed(head + path.encode()))

    def reply(self):
        message, payload = self.receive()
        return Reply(*REPLY_HEAD.unpack_from(message), message[REPLY_HEAD.size:], payload)

    def log_in(self):
        assert self.prove(self.server.key, self.greet()), "refused"
        return self

    def open(self, path, flags=0):
        self.request(OPEN, path=path, flags=flags)
        reply = self.reply()
        assert reply.status == 0
        self.identity = reply.body[:16]
        return self

    def ask(self, blocks, length=MIB):
        """Ask for the start of each of these 1 MiB blocks. The block's number is the tag."""
        for block in blocks:
            self.request(READ, block, block * MIB, length)

    def ping(self):
        self.request(PING)


def server_stats(server):
    """What `penstock stats HOST:/` shows. The connection that asks is one of those counted."""
    with Speaker(server).log_in() as speaker:
        speaker.request(STATS, length=MIB)
        return json.loads(speaker.reply().payload)
