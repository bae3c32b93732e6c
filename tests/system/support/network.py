"""Cables between a client and a server that a test can cut, unplug and slow down.

    network = Network(rig, cables=2)
    mount = network.mount(network.serve(image), rail=network.cables[1].far)
    with network.cables[1].cut():
        ...

A cable is two veth pairs with a bridge between them, which stands for a switch. On the host the
client and the server each get a new network namespace. Soft-RoCE works only in the first one, and
hands packets for a local address over in memory, past every filter. So in the guest each end gets
an RDMA device of its own, and routing rules keep a sender from taking either address for local.
"""

import contextlib
import itertools
import os
from pathlib import Path

from .machine import IN_GUEST
from .namespaces import MS_BIND, mount
from .processes import run
from .waiting import wait_for

SUBNET = "203.0.113"
ROCE_PORT = 4791


class Namespace:
    def __init__(self, rig, is_new=True):
        self.pid, self.prefix = os.getpid(), []
        if is_new:
            self.pid = rig.spawn("unshare", "--net", "sleep", "infinity").pid
            namespace = f"/proc/{self.pid}/ns/net"
            wait_for(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"),
                     "a network namespace")
            # A name that a container sees too. It also outlasts the holder, which a rig kills
            # while its daemons may still have words to send.
            (name := rig.unique_path("net")).touch()
            mount(namespace, rig.mount_point(name), MS_BIND)
            self.prefix = ["nsenter", f"--net={name}"]

    def run(self, tool, *lines):
        """Give these commands to ip, tc, rdma or nft."""
        run(*self.prefix, tool, "-f" if tool == "nft" else "-b", "-",
            input="\n".join(lines).encode() + b"\n")

    @contextlib.contextmanager
    def changed(self, tool, change, undo):
        self.run(tool, *change)
        try:
            yield
        finally:
            self.run(tool, *undo)


class Cable:
    """`near` is the client's address and `far` the server's."""

    numbers = itertools.cycle(range(120))

    def __init__(self, rig, client, switch, server):
        number = next(self.numbers)
        self.client, self.switch, self.server = client, switch, server
        self.near, self.far = f"{SUBNET}.{2 * number + 1}", f"{SUBNET}.{2 * number + 2}"
        # A port of the switch has the name of the interface that is plugged into it.
        self._ends = self._near_end, self._far_end = f"near{number}", f"far{number}"
        self._bridge = f"bridge{number}"

        for side, end, own, other in [(client, self._near_end, self.near, self.far),
                                      (server, self._far_end, self.far, self.near)]:
            side.run("ip", f"link add {end} mtu 9000 type veth "
                           f"peer name {end} mtu 9000 netns {switch.pid}",
                     f"link set {end} up", f"address add {own} dev {end}",
                     f"route add {other} dev {end}")
        switch.run("ip", f"link add {self._bridge} up type bridge",
                   *self._for_ends(f"link set END master {self._bridge} up"))
        if IN_GUEST:
            rig.defer(client.run, "ip", *self._for_ends("link delete END"))
            for end in self._ends:
                Path(f"/proc/sys/net/ipv4/conf/{end}/accept_local").write_text("1")
            client.run("rdma", *self._for_ends("link add END type rxe netdev END"))
            rig.defer(client.run, "rdma", *self._for_ends("link delete END"))

    def _for_ends(self, line):
        return [line.replace("END", end) for end in self._ends]

    def bytes_to_client(self):
        devices = Path(f"/proc/{self.client.pid}/net/dev").read_text()
        return int(devices.split(f"{self._near_end}:")[1].split()[0])

    def cut(self):
        """All packets vanish, and neither end is told."""
        return self.switch.changed("ip", [f"link set {self._bridge} down"],
                                   [f"link set {self._bridge} up"])

    def unplugged(self):
        """Both ends lose their carrier. Not for Soft-RoCE: if it sends meanwhile, its management
        queue pair goes into the error state, and the device never makes a connection again."""
        return self.switch.changed("ip", self._for_ends("link set END down"),
                                   self._for_ends("link set END up"))

    def without_rdma(self):
        table = f"ip {self._bridge}"
        return self.client.changed("nft", [
            f"add table {table}", f"add chain {table} c {{ type filter hook input priority 0; }}",
            *self._for_ends(f"add rule {table} c iifname END udp dport {ROCE_PORT} drop")
        ], [f"delete table {table}"])

    def slowed(self, bytes_per_second, queue):
        """Limit what flows to the client. `queue` bytes may wait, and more are dropped."""
        port = f"dev {self._near_end} root"
        return self.switch.changed(
            "tc", [f"qdisc add {port} tbf rate {bytes_per_second}bps burst 20000 limit {queue}"],
            [f"qdisc delete {port}"])


class Network:
    def __init__(self, rig, cables=1):
        self.rig = rig
        self.client, self.server = Namespace(rig, not IN_GUEST), Namespace(rig, not IN_GUEST)
        switch = Namespace(rig)
        if IN_GUEST:
            self.client.run("ip", f"rule add priority 1 to {SUBNET}.0/24 iif lo lookup main",
                            "rule add priority 2 lookup local", "rule delete priority 0")
            rig.defer(self.client.run, "ip", "rule add priority 0 lookup local",
                      "rule delete priority 1", "rule delete priority 2")
        self.cables = [Cable(rig, self.client, switch, self.server) for _ in range(cables)]

    def serve(self, *arguments, rig=None, cables=None, **how):
        """Start a server at the far end of `cables`, or of all."""
        first, *others = cables or self.cables
        listening = [word for cable in others for word in ("--listen", cable.far)]
        return (rig or self.rig).serve(*listening, *arguments, address=first.far,
                                       prefix=self.server.prefix, **how)

    def mount(self, server, rig=None, **options):
        return (rig or server.rig).mount(server, how={"prefix": self.client.prefix}, **options)
