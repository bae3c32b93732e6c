"""Just enough of docs/protocol.md, over TCP, to say what our own client never would."""

import hmac
import os
import socket
import struct

from .machine import PATIENCE

MAGIC = b"PSTK"
OPEN = 3
WINDOW = 128


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def sealed(body):
    return struct.pack("<I", crc32c(body)) + body


def versions(oldest, newest):
    """How the first message of either end starts, in every version."""
    return MAGIC + struct.pack("<HH", oldest, newest)


class Peer:
    def __init__(self, connection):
        self.connection = connection
        connection.settimeout(PATIENCE)
        self._input = connection.makefile("rb")

    @classmethod
    def dial(cls, server):
        return cls(socket.create_connection((server.address, server.port)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._input.close()
        self.connection.close()

    def send(self, message):
        self.connection.sendall(struct.pack("<II", len(message), 0) + message)

    def receive(self):
        """The next (message, payload), or None once the other end has hung up."""
        try:
            header = self._input.read(8)
        except ConnectionResetError:
            return None
        return tuple(map(self._input.read, struct.unpack("<II", header))) if header else None

    def greet(self):
        """Exchange hello and challenge, and return the two."""
        address, port = self.connection.getpeername()
        hello = (versions(1, 1) + os.urandom(32)
                 + socket.inet_pton(socket.AF_INET6, f"::ffff:{address}")
                 + struct.pack("<HHH", port, WINDOW, 0xFFFF))
        self.send(hello)
        return hello + self.receive()[0]

    def prove(self, key, transcript):
        """True if the server accepts a proof over this transcript."""
        code = hmac.digest(bytes.fromhex(key.read_text()), b"penstock client\0" + transcript,
                           "sha256")
        self.send(bytes(2) + code)
        return self.receive()[0].startswith(bytes(2))

    def fetch(self, path, length=4096):
        """OPEN a path, and return its first data; None if the server refuses or hangs up."""
        body = struct.pack("<BBH16xQI12x", OPEN, 0, 0, 0, length) + path
        self.send(sealed(body))
        reply = self.receive()
        return reply[1] if reply and reply[0][4] == 0 else None
