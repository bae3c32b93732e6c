"""The server does not rely on the client's manners, and both ends notice a stranger's version."""

import hmac
import socket
import struct

import pytest

from support.checks import assert_refused
from support.daemons import free_port
from support.data import pattern, write_pattern
from support.machine import ADDRESS
from support.speaker import READ, SHOW_STREAMS, Speaker
from support.waiting import wait_for
from support.wire import WINDOW, Peer, versions

pytestmark = pytest.mark.one_kernel


@pytest.fixture(scope="module")
def server(module_rig):
    outside = write_pattern(module_rig.path / "outside/secret", 100).parent
    tree = write_pattern(module_rig.path / "tree/folder/public", 100).parents[1]
    (tree / "up").symlink_to("../outside")
    (tree / "absolute").symlink_to(outside)
    (tree / "link").symlink_to(outside / "secret")
    return module_rig.serve(tree, f"drive={tree / 'folder/public'}")


def test_no_path_on_the_wire_leaves_the_export(server):
    for path in ["tree/../outside/secret", "tree/folder/../../outside/secret", "../outside/secret",
                 "tree/up/secret", "tree/absolute/secret", "tree/link", "drive/../public",
                 f"tree/{server.rig.path}/outside/secret", "tree/..\0/outside/secret"]:
        with Peer.dial(server) as peer:
            assert peer.prove(server.key, peer.greet())
            assert peer.fetch(b"tree/folder/public") == pattern("public", 100)
            assert peer.fetch(path.encode()) is None, path


def test_nothing_is_served_without_a_fresh_proof(rig, server):
    with Peer.dial(server) as peer:
        assert peer.fetch(b"drive") is None
    with Peer.dial(server) as peer:
        earlier = peer.greet()
        assert peer.fetch(b"drive") is None
    for key, transcript in (rig.key, None), (server.key, earlier):
        with Peer.dial(server) as peer:
            present = peer.greet()
            assert not peer.prove(key, transcript or present)
            assert peer.fetch(b"drive") is None


@pytest.mark.host
def test_small_replies_pass_those_of_a_stream_and_both_keep_their_order(rig):
    """Reads from tmpfs finish at once and in turn, and the link takes only 16 replies at a time."""
    source = write_pattern(rig.file_system("tmpfs") / "file", 15)
    with open(source, "rb") as stream:
        server = rig.serve(source, "stream=-", "--workers", 1, "--memory", "128M", stdin=stream)
    speaker = Speaker(server).log_in()
    streamed, small = range(16), range(100, 115)  # the stream's last reply is its empty end
    identities = {streamed: speaker.open("stream", SHOW_STREAMS).identity,
                  small: speaker.open("file").identity}
    speaker.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # all in one segment
    for tags, identity in identities.items():
        speaker.identity = identity
        for tag in tags:
            speaker.request(READ, tag, length=1)
    speaker.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
    order = [speaker.reply().tag for _ in [*streamed, *small]]
    for tags in streamed, small:
        assert [tag for tag in order if tag in tags] == list(tags)
    assert order[-8:] == list(streamed[-8:])


def test_the_server_tells_a_client_of_another_version_its_own(server):
    with Peer.dial(server) as peer:
        peer.send(versions(900, 901) + b"what the future brings")
        assert peer.receive()[0].startswith(versions(1, 1))
    wait_for(lambda: "protocol version" in server.log(), "the server to log the refusal")


def test_the_client_refuses_a_server_of_another_version(rig, server):
    with socket.create_server((ADDRESS, free_port())) as listener:
        def answer():
            with Peer(listener.accept()[0]) as peer:
                peer.receive()
                peer.send(versions(900, 901) + b"what the future brings")
                peer.receive()

        rig.fork(answer)
        arguments = rig.client_arguments(server, port=listener.getsockname()[1], transport="tcp")
        assert_refused(rig.try_mount(*arguments), 1, "version", "900", "upgrade")


def test_a_mount_refuses_a_server_without_its_capabilities(rig, server):
    with socket.create_server((ADDRESS, free_port())) as listener:
        def answer():
            with Peer(listener.accept()[0]) as peer:
                hello = peer.receive()[0]
                challenge = versions(1, 1) + struct.pack("<HH48x", 1, WINDOW)
                peer.send(challenge)
                peer.receive()
                proved = b"penstock server\0" + hello + challenge
                key = bytes.fromhex(server.key.read_text())
                peer.send(bytes(2) + hmac.digest(key, proved, "sha256"))
                peer.receive()

        rig.fork(answer)
        arguments = rig.client_arguments(server, port=listener.getsockname()[1], transport="tcp")
        assert_refused(rig.try_mount(*arguments), 1, "too old", "upgrade the server")
