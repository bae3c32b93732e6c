"""A TCP proxy on threads of the test process that delays, holds, corrupts and cuts traffic.

Python keeps its interpreter lock during a page fault, so map files behind a proxy only in a
forked child.
"""

import contextlib
import queue
import socket
import threading
import time

from .daemons import free_port
from .machine import MIB, PATIENCE


class Direction:
    """What happens to the bytes that travel one way, on all connections."""

    def __init__(self):
        self.delay = 0.0     # seconds of latency, at full bandwidth
        self.bytes = 0       # received so far
        self.flips = 0       # bits flipped so far
        self.observe = None  # called with each piece that passes
        self._flowing = threading.Event()
        self._flowing.set()
        self._marker, self._flips_left = b"", 0
        self._wanted, self._detained = None, queue.Queue()

    def hold(self):
        self._flowing.clear()

    def release(self):
        self._flowing.set()

    def flip(self, marker, times=1):
        """Flip a bit in the last byte of `marker`, the next `times` times that it passes.

        Some bytes of a file's pattern make a marker that hits data and never a header.
        """
        self._marker, self._flips_left = marker, times

    @contextlib.contextmanager
    def detaining(self, marker, provoke):
        """Let all else overtake the piece with `marker`, which `provoke()` must cause.
        Gives what that returned."""
        self._wanted = marker
        provoked = provoke()
        pieces, piece = self._detained.get(timeout=PATIENCE)
        yield provoked
        pieces.put((0, piece))

    def _corrupt(self, earlier, piece):
        while self._flips_left > 0:
            carried = earlier[max(0, len(earlier) - len(self._marker) + 1):]
            found = (carried + piece).find(self._marker)
            if found < 0:
                break
            at = found - len(carried) + len(self._marker) - 1
            piece = piece[:at] + bytes([piece[at] ^ 1]) + piece[at + 1:]
            self._flips_left -= 1
            self.flips += 1
        return piece

    def _receive(self, source, pieces):
        earlier = b""
        with contextlib.suppress(OSError):
            while piece := source.recv(MIB):
                self.bytes += len(piece)
                if self.observe:
                    self.observe(piece)
                if self._wanted and self._wanted in piece:
                    self._wanted = None
                    self._detained.put((pieces, piece))
                    continue
                piece = self._corrupt(earlier, piece)
                earlier = (earlier + piece[-512:])[-512:]
                pieces.put((time.monotonic() + self.delay, piece))
        pieces.put((time.monotonic() + self.delay, b""))

    def _send(self, sink, pieces):
        piece = True
        while piece:
            due, piece = pieces.get()
            time.sleep(max(0, due - time.monotonic()))
            self._flowing.wait()
            with contextlib.suppress(OSError):
                sink.sendall(piece)
        shut_down(sink)

    def carry(self, source, sink):
        pieces = queue.Queue(256)
        threading.Thread(target=self._receive, args=(source, pieces), daemon=True).start()
        threading.Thread(target=self._send, args=(sink, pieces), daemon=True).start()


def shut_down(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Stands in for `server` wherever a Rig wants one."""

    transport = "tcp"

    def __init__(self, address):
        self.address, self.port = address, free_port()
        self.server = None
        self.to_server, self.to_client = Direction(), Direction()
        self._sockets = []
        self._listener = socket.create_server((address, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def key(self):
        return self.server.key

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, client):
        try:
            server = socket.create_connection((self.server.address, self.server.port))
        except OSError:
            client.close()
            return
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.append(end)
        self.to_server.carry(client, server)
        self.to_client.carry(server, client)

    @contextlib.contextmanager
    def holding(self):
        """Pass nothing in either direction, like a pulled cable."""
        self.to_server.hold()
        self.to_client.hold()
        try:
            yield
        finally:
            self.to_server.release()
            self.to_client.release()

    def cut(self):
        """End the present connections; new ones are accepted."""
        while self._sockets:
            shut_down(self._sockets.pop())

    def close(self):
        shut_down(self._listener)
        self.cut()
        self.to_server.release()
        self.to_client.release()
