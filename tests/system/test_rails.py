"""rail= spreads reads over several ways to one server, and outlives the loss of any."""

import pytest

from support.checks import assert_refused
from support.data import assert_pattern, read_range, write_pattern
from support.machine import MIB, TRANSPORT, scaled
from support.network import Network
from support.readers import Reader, seeking, streaming, wait_for_progress
from support.speaker import server_stats
from support.waiting import wait_for

SIZE = scaled(64, 16) * MIB
PAUSE = scaled(0.005, 0.05)


@pytest.fixture(scope="module")
def network(module_rig):
    return Network(module_rig, cables=2)


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


@pytest.fixture(scope="module")
def server(network, image):
    return network.serve(image, "--memory", "32M")


def mount_both(rig, network, server):
    second = network.cables[1]
    return network.mount(server, rig, transport=TRANSPORT, rail=f"{second.far}@{second.near}",
                         threads=2, depth=16)


def of_rails(mount, field):
    return [rail[field] for rail in mount.stats()["rails"]]


def wait_for_rails(mount, *are_up):
    wanted = [TRANSPORT if is_up else "none" for is_up in are_up]
    wait_for(lambda: of_rails(mount, "transport") == wanted, f"the rails to be {wanted}")


def wait_for_traffic(mount, rail):
    before = of_rails(mount, "bytes")[rail]
    wait_for(lambda: of_rails(mount, "bytes")[rail] > before, f"reads on rail {rail}")


def shares_of_one_pass(network, mount):
    """By the count of the cables, not the mount's."""
    before = [cable.bytes_to_client() for cable in network.cables]
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)
    carried = [cable.bytes_to_client() - start for cable, start in zip(network.cables, before)]
    assert sum(carried) >= SIZE
    return [each / sum(carried) for each in carried]


@pytest.mark.one_kernel
@pytest.mark.alone
def test_the_reads_of_one_file_use_both_rails(rig, network, server):
    mount = mount_both(rig, network, server)
    assert min(shares_of_one_pass(network, mount)) > 0.2
    assert min(of_rails(mount, "bytes")) > 0.2 * SIZE
    assert mount.log() == ""


@pytest.mark.host
@pytest.mark.alone
def test_a_slow_rail_gets_little(rig, network, server):
    """In the guest, a rail that is not slowed can be nearly as slow."""
    mount = mount_both(rig, network, server)
    with network.cables[0].slowed(8 * MIB, queue=16 * MIB):
        assert shares_of_one_pass(network, mount)[0] < 0.35
    assert mount.log() == ""


@pytest.mark.parametrize("lost, fault", [
    (0, "cut"), pytest.param(1, "unplugged", marks=pytest.mark.host)])
def test_reads_leave_a_failed_rail_and_it_rejoins(rig, network, server, lost, fault):
    mount = mount_both(rig, network, server)
    readers = [Reader(rig, kind, mount / "image", PAUSE) for kind in (streaming, seeking)]
    wait_for_progress(readers)
    with getattr(network.cables[lost], fault)():
        wait_for_rails(mount, lost != 0, lost != 1)
        wait_for_progress(readers, steps=10)
    wait_for_rails(mount, True, True)
    wait_for_traffic(mount, lost)
    wait_for_progress(readers)
    assert [line.split()[1:3] for line in mount.log().splitlines()] == [
        [f"{network.cables[lost].far}:", event] for event in ("lost", "reconnected")]


@pytest.mark.one_kernel
def test_a_rail_that_is_down_at_the_start_joins_later(rig, network, server):
    with network.cables[1].cut():
        mount = mount_both(rig, network, server)
        assert_pattern(read_range(mount / "image", 4 * MIB), "image", 4 * MIB)
        assert mount.log().count("going on without this rail") == 1
    Reader(rig, seeking, mount / "image", PAUSE)
    wait_for_traffic(mount, 1)


def test_both_rails_follow_a_restart(rig, network, image):
    server = network.serve(image, "--memory", "16M", rig=rig)
    mount = mount_both(rig, network, server)
    reader = Reader(rig, seeking, mount / "image", PAUSE)
    with server.dead():
        wait_for_rails(mount, False, False)
    for rail in 0, 1:
        wait_for_traffic(mount, rail)
    wait_for_progress([reader])
    assert len(mount.log().splitlines()) == 4


def serve_on_each(rig, network, image):
    first = network.serve(image, "--memory", "8M", rig=rig, cables=network.cables[:1])
    return first, network.serve(image, "--memory", "8M", rig=rig, cables=network.cables[1:],
                                port=first.port)


@pytest.mark.one_kernel
def test_a_rail_to_another_server_is_refused(rig, network, image):
    first, second = serve_on_each(rig, network, image)
    result = rig.try_mount(*rig.client_arguments(first, rail=second.address, transport=TRANSPORT),
                           prefix=network.client.prefix)
    assert_refused(result, 1, second.address, "different server")


@pytest.mark.host
def test_when_host_leads_to_a_new_server_the_other_rails_leave_the_old(rig, image):
    """As when a service address moves. Reads must not be spread over two machines."""
    proxy = rig.proxy()
    new, old = [rig.serve(image, behind=proxy) for _ in range(2)]
    mount = rig.mount(proxy, rail=f"{old.address}:{old.port}")
    proxy.server = new
    proxy.cut()
    wait_for_rails(mount, True, False)
    assert "different server" in mount.log()
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)
    assert server_stats(old)["counters"]["read_bytes"] == 0
