"""The server does not rely on the client's manners, and both ends notice a stranger's version."""

import socket

import pytest

from support.checks import assert_refused
from support.daemons import free_port
from support.data import pattern, write_pattern
from support.machine import ADDRESS
from support.waiting import wait_for
from support.wire import Peer, versions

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
