"""The server's side of the protocol's capabilities, spoken by hand from docs/protocol.md."""

import functools
import json
import os
import resource
import signal
import socket
import stat
import struct
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.data import write_pattern
from support.machine import KIB, MIB
from support.processes import run
from support.waiting import wait_for
from support.wire import WINDOW, Peer, sealed, versions

CAN_VOUCH, CAN_HOLD, CAN_XATTRS, CAN_MEASURE, CAN_KEEP, CAN_RESUME = 1, 2, 4, 8, 16, 32
EVERYTHING, PLACES = 63, 128
LOOKUP, OPEN, READ, READLINK, LIST, STATS, XATTRS, RENEW, ZEROS = 2, 3, 4, 6, 7, 9, 11, 12, 13
SAME_FILE, SAME_PARENT, LOCAL, WHOLE, WALK, HELD, UNSENT = 1, 2, 16, 128, 256, 512, 1024
NAME_TOO_LONG, STALE, NOT_SUPPORTED, NOT_OPEN = 7, 10, 12, 13
SETTLED, TYPE_ONLY, HAS_XATTRS, HAS_ACL, PERMISSIONS_FOLLOW = 4, 8, 16, 32, 1 << 31
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
FOLD_START = 1
SETTLING_TIME = 2.1
USER = 4242

ATTRIBUTES = struct.Struct("<16s8xQ8x12xqIqIIIII8xI")
Attributes = namedtuple("Attributes", "identity size mtime mtime_ns ctime ctime_ns mode links "
                                      "owner group flags permissions")
Reply = namedtuple("Reply", "status position version path_permissions path_attributes attributes "
                            "payload size")


def mix(digest, value):
    digest = (digest * 0x9E3779B97F4A7C15 + value) % 2**64
    digest = (digest ^ digest >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    digest = (digest ^ digest >> 27) * 0x94D049BB133111EB % 2**64
    return digest ^ digest >> 31 or 1


def fold(values):
    return functools.reduce(mix, values, FOLD_START)


def version_of(path):
    status = os.stat(path)
    return fold([status.st_size, *divmod(status.st_mtime_ns, 10**9),
                 *divmod(status.st_ctime_ns, 10**9)])


def split_attributes(data):
    """The attributes that start `data`, and the rest."""
    fields, data, permissions = ATTRIBUTES.unpack_from(data), data[ATTRIBUTES.size:], 0
    if fields[-1] & PERMISSIONS_FOLLOW:
        permissions, data = int.from_bytes(data[:8], "little"), data[8:]
    return Attributes(*fields, permissions), data


def acl(owner, group, mask, other, users=None):
    """In the kernel's format. `users` maps IDs to rights."""
    entries = [(1, owner, -1), *((2, rights, user) for user, rights in (users or {}).items()),
               (4, group, -1), (16, mask, -1), (32, other, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


class Client(Peer):
    def __init__(self, server, capabilities=EVERYTHING, key=None, tamper=lambda hello: hello):
        super().__init__(socket.create_connection((server.address, server.port)))
        server.rig.defer(self.__exit__)
        hello = (versions(1, 1) + os.urandom(32)
                 + socket.inet_pton(socket.AF_INET6, f"::ffff:{server.address}")
                 + struct.pack("<HHH", server.port, WINDOW, 0xFFFF)
                 + (struct.pack("<I", capabilities) if capabilities else b""))
        self.send(tamper(hello))
        self.challenge = self.receive()[0]
        self.admitted = self.prove(key or server.key, hello + self.challenge)

    def ask(self, operation, path="", flags=0, identity=b"", length=0):
        """None if the server hangs up."""
        self.send(sealed(struct.pack("<BB2x16s8xI12x", operation | flags >> 8 << 5, flags & 255,
                                     identity, length) + os.fsencode(path)))
        if not (answer := self.receive()):
            return None
        message, payload = answer
        status, body, position = struct.unpack_from("<4xBB10xQ", message)
        rest, digests, path_attributes, attributes = message[24:], (0, 0), 0, None
        if body & 128:
            digests, rest = struct.unpack_from("<QQ", rest), rest[16:]
        if body & 64:
            path_attributes, rest = int.from_bytes(rest[:8], "little"), rest[8:]
        if body & 63:
            attributes, rest = split_attributes(rest)
        assert not rest
        return Reply(status, position, *digests, path_attributes, attributes, payload, len(message))

    def look_up(self, path, flags=0):
        reply = self.ask(LOOKUP, path, flags)
        assert reply.status == 0
        return reply.attributes

    def open(self, path):
        reply = self.ask(OPEN, path)
        assert reply.status == 0
        return reply.attributes

    def list(self, path, flags=0):
        data, entries = self.ask(LIST, path, flags, length=MIB).payload, {}
        while data:
            attributes, data = split_attributes(data)
            end = 2 + int.from_bytes(data[:2], "little")
            entries[data[2:end].decode()], data = attributes, data[end:]
        return entries

    def xattrs(self, path, **request):
        """The attributes of the reply, and its extended attributes in their order."""
        reply = self.ask(XATTRS, path, length=MIB, **request)
        assert reply.status == 0
        data, found = reply.payload, {}
        while data:
            name, value = struct.unpack_from("<BI", data)
            found[data[5:5 + name].decode()] = data[5 + name:5 + name + value]
            data = data[5 + name + value:]
        return reply.attributes, found

    def renew(self, identities):
        """Those that are not open."""
        missing = []
        for start in range(0, len(identities), 64):
            batch = identities[start:start + 64]
            bits = self.ask(RENEW, b"".join(batch)).position
            missing += [each for index, each in enumerate(batch) if bits >> index & 1]
        return missing

    def stats(self):
        return json.loads(self.ask(STATS, length=MIB).payload)

    def fold_of_lookups(self, path):
        names = path.split("/")
        return fold(self.look_up("/".join(names[:count])).permissions
                    for count in range(1, len(names)))


def serve(rig, tree, *arguments, **how):
    return rig.serve(f"tree={tree}", "--memory", "8M", *arguments, **how)


@pytest.fixture
def tree(rig):
    tree = rig.directory("tree")
    (tree / "a/b").mkdir(parents=True)
    (tree / "a/b/file").write_bytes(b"content")
    return tree


@pytest.fixture
def server(rig, tree):
    return serve(rig, tree, f"drive={write_pattern(rig.path / 'image', 4 * KIB)}")


@pytest.fixture
def client(server):
    return Client(server)


@pytest.fixture(scope="module")
def old(module_rig):
    """A tree whose times have settled. Each test changes only the names that are its own."""
    tree = module_rig.directory("old")
    for name in "walk/b/file", "first/file", "second/file", "written", "foreign", "alien", "quiet":
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(bytes(4 * KIB))
    time.sleep(SETTLING_TIME)
    return tree


# The handshake

def test_the_common_capabilities_are_agreed(rig, tree):
    client = Client(serve(rig, tree, "--hold", 7), CAN_HOLD | 1 << 20)
    assert client.admitted and client.challenge[60:] == struct.pack("<II", CAN_HOLD, 7000)


def test_the_proof_covers_the_capabilities(server):
    assert not Client(server, tamper=lambda hello: hello[:-4] + struct.pack("<I", 1)).admitted


@pytest.mark.parametrize("capability, message", [
    (CAN_VOUCH, (LOOKUP, "tree", WALK)), (CAN_HOLD, (LOOKUP, "tree", HELD)),
    (CAN_HOLD, (RENEW, bytes(16))), (CAN_XATTRS, (XATTRS, "tree")),
    (CAN_MEASURE, (ZEROS,)), (CAN_MEASURE, (OPEN, "drive", UNSENT)),
    (CAN_RESUME, (LIST, "tree", PLACES, b"", MIB)),
    (CAN_KEEP, (LIST, "tree", LOCAL, b"", MIB))])
def test_what_was_not_agreed_breaks_the_protocol(server, capability, message):
    assert Client(server, capability).ask(*message).status == 0
    assert Client(server, EVERYTHING & ~capability).ask(*message) is None


def test_an_old_client_gets_the_old_layouts_and_a_narrowed_mode(server, tree):
    os.setxattr(tree / "a/b/file", ACCESS_ACL, acl(6, 0, 6, 4, {USER: 6}))
    client = Client(server, 0)
    assert client.admitted and len(client.challenge) == 60

    opened = client.ask(OPEN, "tree/a/b/file", length=KIB)
    assert (opened.size, opened.payload) == (128, b"content")
    assert client.ask(READ, identity=opened.attributes.identity, length=KIB).size == 24
    assert len(client.ask(LIST, "tree/a/b", length=MIB).payload) == 106 + len("file")
    assert {client.ask(LOOKUP, path).size for path in ("", "drive", "tree")} == {128}
    for seen in opened.attributes, client.list("tree/a/b")["file"]:
        assert stat.S_IMODE(seen.mode) == 0o604 and not seen.flags & ~SETTLED
    assert stat.S_IMODE(Client(server).look_up("tree/a/b/file").mode) == 0o664


# Permissions

def test_permissions_follow_mode_owner_group_and_acl_alone(client, tree):
    file, seen = tree / "a/b/file", set()

    def digest():
        (one,) = {client.look_up("tree/a/b/file").permissions,
                  client.open("tree/a/b/file").permissions,
                  client.list("tree/a/b")["file"].permissions,
                  client.xattrs("tree/a/b/file")[0].permissions}
        return one

    for change in (lambda: file.chmod(0o640), lambda: os.chown(file, USER, 0),
                   lambda: os.chown(file, 0, USER),
                   lambda: os.setxattr(file, ACCESS_ACL, acl(6, 4, 4, 0, {USER: 4})),
                   lambda: os.setxattr(file, ACCESS_ACL, acl(6, 4, 4, 0, {USER: 0}))):
        change()
        assert digest() not in {0, *seen}
        seen.add(digest())
    before = digest()
    file.write_bytes(b"other content")
    os.setxattr(file, "user.note", b"")
    assert digest() == before
    assert client.look_up("").permissions and client.look_up("drive").permissions


def test_a_mode_never_comes_without_the_acl_that_it_goes_with(server, client, tree):
    os.setxattr(file := tree / "a/b/file", ACCESS_ACL, acl(6, 0, 6, 0, {USER: 6}))
    with ThreadPoolExecutor() as threads, server.hanging("flistxattr", file) as wait_until_hung:
        opening = threads.submit(client.open, "tree/a/b/file")
        wait_until_hung()
        file.chmod(0o600)
        os.removexattr(file, ACCESS_ACL)
    assert stat.S_IMODE(opening.result().mode) == 0o600


def test_a_file_that_is_being_written_keeps_its_mode(rig, client, tree):
    def append():
        with open(tree / "a/b/file", "ab", buffering=0) as file:
            while True:
                file.write(b".")

    rig.fork(append)
    wait_for(lambda: client.look_up("tree/a/b/file").size > KIB, "the writer")
    assert {client.open("tree/a/b/file").mode for _ in range(1000)} == {stat.S_IFREG | 0o644}


def test_which_requests_are_walked(client, tree):
    (tree / "a/b/link").symlink_to("file")
    (tree / "a/b/c").mkdir()
    (tree / "a").chmod(0o711)
    expected = client.fold_of_lookups("tree/a/b/file")
    parent = client.look_up("tree/a/b").identity
    for operation, name, flags in [(OPEN, "file", 0), (OPEN, "file", SAME_PARENT),
                                   (OPEN, "c", WHOLE), (READLINK, "link", 0), (LIST, "c", 0),
                                   (LOOKUP, "c", 0)]:
        reply = client.ask(operation, f"tree/a/b/{name}", WALK | flags, parent, 4 * KIB)
        assert (reply.status, reply.path_permissions) == (0, expected)
    for operation, path in (LOOKUP, ""), (LIST, ""), (LOOKUP, "tree"), (OPEN, "drive"):
        assert client.ask(operation, path, WALK, length=4 * KIB).path_permissions == FOLD_START
    assert client.ask(LOOKUP, "tree/a/b/file", WALK).path_permissions == 0
    assert client.ask(OPEN, "tree/a/b/file").path_permissions == 0


def test_a_walk_folds_all_that_stat_shows(rig, old):
    def digest(path):
        attributes, status = client.look_up(f"tree{path}"), os.stat(f"{old}{path}")
        return functools.reduce(mix, [
            *struct.unpack("<QQ", attributes.identity), *divmod(status.st_atime_ns, 10**9),
            status.st_blocks, status.st_nlink, attributes.permissions], version_of(f"{old}{path}"))

    server = serve(rig, old)
    client = Client(server)
    walks = {client.ask(OPEN, "tree/walk/b/file", WALK).path_attributes for _ in range(2)}
    assert walks == {fold(map(digest, ["", "/walk", "/walk/b"]))}
    older = Client(server, EVERYTHING & ~CAN_KEEP)
    assert older.ask(OPEN, "tree/walk/b/file", WALK).path_attributes == 0
    assert older.ask(LIST, "tree/walk", length=MIB).version == 0


def test_a_local_listing_keeps_off_other_file_systems(rig, client, tree):
    (tree / "a/other").mkdir()
    rig.file_system("ramfs", tree / "a/other")
    assert client.ask(LIST, "tree/a", length=MIB).version == version_of(tree / "a")
    assert not client.list("tree/a")["other"].flags & TYPE_ONLY
    assert {name: entry.flags & TYPE_ONLY for name, entry in client.list("tree/a", LOCAL).items()
            } == {"b": 0, "other": TYPE_ONLY}
    assert client.ask(LIST, "tree/a/other", length=MIB).version == 0
    assert client.ask(LIST, "tree/a/other", LOCAL, length=MIB).status == NOT_SUPPORTED


def test_a_walk_shows_each_change_to_a_remembered_directory_at_once(rig, old):
    client, seen = Client(serve(rig, old)), set()
    parent = client.look_up("tree/walk/b").identity
    for change in (lambda: None, lambda: (old / "walk/b").chmod(0o700),
                   lambda: os.setxattr(old / "walk", ACCESS_ACL, acl(7, 5, 5, 5, {USER: 0})),
                   lambda: os.setxattr(old / "walk", ACCESS_ACL, acl(7, 5, 5, 5, {USER: 1})),
                   lambda: os.chown(old, USER, 0)):
        change()
        walks = {client.ask(OPEN, "tree/walk/b/file", flags, parent).path_permissions
                 for flags in (WALK, WALK | SAME_PARENT)}
        assert walks == {client.fold_of_lookups("tree/walk/b/file")} and not walks & seen
        seen |= walks


def test_a_remembered_directory_is_not_taken_for_its_successor(rig, old):
    client = Client(serve(rig, old))
    parent = client.look_up("tree/first").identity
    client.look_up("tree/second")
    assert client.ask(LOOKUP, "tree/first/file", SAME_PARENT, parent).status == 0
    assert client.ask(LOOKUP, "tree/second/file", SAME_PARENT, parent).status == STALE
    run("sh", "-c", "rm -r first && mkdir first && touch first/file", cwd=old)
    assert client.ask(LOOKUP, "tree/first/file", SAME_PARENT, parent).status == STALE


@pytest.mark.parametrize("depth", [7, 8, 9, 17, 7900])
def test_a_walk_of_any_depth(rig, depth):
    tree = rig.file_system("tmpfs")
    client = Client(serve(rig, tree))
    modes = [(0o755, 0o750, 0o700)[level * level % 7 % 3] for level in range(depth)]
    digests = {}
    for mode in set(modes):
        (tree / oct(mode)).mkdir(mode)
        digests[mode] = client.look_up(f"tree/{oct(mode)}").permissions
    directory = os.open(tree, os.O_PATH)
    for mode in [*modes, 0o755]:
        os.mkdir("d", mode, dir_fd=directory)
        above, directory = directory, os.open("d", os.O_PATH, dir_fd=directory)
        os.close(above)
    os.close(directory)
    assert client.ask(LOOKUP, "tree" + "/d" * (depth + 1), WALK).path_permissions == fold(
        [client.look_up("tree").permissions, *map(digests.get, modes)])


def test_a_walk_crosses_mounts(rig, client, tree):
    inner = rig.file_system("ramfs", tree / "a/b", "mode=751")
    (inner / "c").mkdir()
    (rig.file_system("tmpfs", inner / "c", "mode=715") / "d").mkdir()
    for _ in range(2):
        assert (client.ask(LOOKUP, "tree/a/b/c/d", WALK).path_permissions
                == client.fold_of_lookups("tree/a/b/c/d"))


# Versions and writers

@pytest.mark.parametrize("kind", ["ext4", "tmpfs", "ramfs"])
def test_a_read_tells_the_version_that_it_found(rig, kind):
    (file := rig.file_system(kind) / "file").write_bytes(b"one")
    client = Client(serve(rig, file.parent))
    opened = client.ask(OPEN, "tree/file", length=KIB)
    assert (opened.payload, opened.version) == (b"one", version_of(file))
    file.write_bytes(b"three")
    read = client.ask(READ, identity=opened.attributes.identity, length=KIB)
    assert read.payload == b"three" and opened.version != read.version == version_of(file)


def test_a_drive_has_no_version(client):
    opened = client.ask(OPEN, "drive", length=KIB)
    assert (len(opened.payload), opened.version) == (KIB, 0)


def test_a_file_with_a_writer_is_not_settled(rig, old):
    client = Client(serve(rig, old))
    with open(old / "written", "r+b"):
        assert client.look_up("tree/written").flags & SETTLED
        for _ in range(2):
            assert not client.open("tree/written").flags & SETTLED
    assert client.open("tree/written").flags & SETTLED
    # This would fail if the server had kept its lease.
    os.close(os.open(old / "written", os.O_WRONLY | os.O_NONBLOCK))


def test_without_leases_only_the_times_count_and_the_log_says_so_once(rig, old):
    server = serve(rig, old, user=USER)
    client = Client(server)
    for name in "foreign", "alien":
        with open(old / name, "r+b"):
            assert client.open(f"tree/{name}").flags & SETTLED
    assert server.log().count("CAP_LEASE") == 1


def test_the_signal_of_a_broken_lease_is_ignored(server, client):
    server.signal(signal.SIGIO)
    assert client.look_up("tree")


# Held files

@pytest.mark.parametrize("change, parent_stays", [
    ("rm a/b/file", True), ("mv a/b/file a/b/moved", True),
    ("echo new >a/b/new && mv a/b/new a/b/file", True), ("mv a/b a/c", False)])
def test_a_held_file_outlives_its_name(client, tree, change, parent_stays):
    path = "tree/a/b/file"
    os.setxattr(tree / "a/b/file", "user.note", b"mine")
    identity, walk = client.open(path).identity, client.fold_of_lookups(path)
    with open(tree / "a/b/file", "ab", buffering=0) as file:
        run("sh", "-c", change, cwd=tree)
        file.write(b" and more")
        os.fchmod(file.fileno(), 0o600)

    assert client.ask(OPEN, path, SAME_FILE, identity).status == STALE
    opened = client.ask(OPEN, path, SAME_FILE | HELD | WALK, identity, KIB)
    assert opened.payload == b"content and more"
    assert opened.path_permissions == (walk if parent_stays else 0)
    found = client.ask(LOOKUP, path, SAME_FILE | HELD, identity).attributes
    assert (found.identity, found.size, stat.S_IMODE(found.mode)) == (identity, 16, 0o600)
    assert client.xattrs(path, flags=SAME_FILE | HELD, identity=identity)[1] == {
        "user.note": b"mine"}


def test_a_held_file_on_an_overlay_outlives_a_chmod(rig, tree):
    merged = rig.file_system("overlay", options=f"lowerdir={tree},upperdir={rig.directory()},"
                                                f"workdir={rig.directory()}")
    client = Client(serve(rig, merged))
    identity = client.open("tree/a/b/file").identity
    (merged / "a/b/file").chmod(0o600)
    opened = client.ask(OPEN, "tree/a/b/file", SAME_FILE | HELD | WALK, identity, KIB)
    assert (opened.attributes.identity, opened.payload) == (identity, b"content")
    assert stat.S_IMODE(opened.attributes.mode) == 0o600
    assert opened.version == version_of(merged / "a/b/file")
    assert opened.path_permissions == client.fold_of_lookups("tree/a/b/file")


def test_a_lookup_holds_only_a_changing_file_and_only_if_asked(rig, old):
    client = Client(serve(rig, old))
    (old / "fresh").touch()
    identity = client.look_up("tree/fresh").identity
    quiet = client.look_up("tree/quiet", HELD).identity
    assert client.renew([identity, quiet]) == [identity, quiet]
    client.look_up("tree/fresh", HELD)
    (old / "fresh").unlink()
    assert client.ask(OPEN, "tree/fresh", SAME_FILE | HELD, identity).status == 0


def test_a_key_reaches_no_held_file_of_another_export(rig, tree):
    key, config = rig.new_key(), rig.unique_path("config")
    config.write_text(f"[export own]\npath = {rig.directory()}\nkey = {key}\n")
    server = serve(rig, tree, "--config", config)
    identity = Client(server).open("tree/a/b/file").identity
    guest = Client(server, key=key)
    assert guest.renew([identity]) == [identity]
    for path in "own/file", "tree/a/b/file":
        assert guest.ask(OPEN, path, SAME_FILE | HELD, identity, KIB).status == STALE


def test_a_file_stays_open_while_it_is_renewed(rig, tree):
    (tree / "idle").touch()
    server = serve(rig, tree, "--hold", 1)
    client = Client(server)
    renewed, idle = client.open("tree/a/b/file").identity, client.open("tree/idle").identity

    def only_one_is_open():
        assert not client.renew([renewed])
        return client.stats()["open_files"] == 1

    wait_for(only_one_is_open, "the idle file to be closed")
    assert client.renew([idle, renewed, bytes(16)]) == [idle, bytes(16)]
    wait_for(lambda: client.stats()["open_files"] == 0, "the other file to be closed")
    assert client.ask(READ, identity=renewed, length=KIB).status == NOT_OPEN


def make_files(tree, count):
    for number in range(count):
        (tree / str(number)).touch()
    return [f"tree/{number}" for number in range(count)]


def test_a_full_table_lets_go_of_renewed_files_last(rig, tree):
    server = serve(rig, tree, limits={resource.RLIMIT_NOFILE: 200})
    client, paths = Client(server), make_files(tree, 400)
    held = [client.open(path).identity for path in paths[:100]]
    assert not client.renew(held)
    others = [client.open(path).identity for path in paths[100:]]
    assert not client.renew(held + others[-1:])
    assert "too many open files" not in server.log()
    # A renewal shows that a file which was let go is still open.
    assert client.renew(others[:1])
    assert "too many open files" in server.log()

    for path in paths[100:140]:
        assert not client.renew([client.open(path).identity])
    lost = client.renew(held)
    assert lost and lost == held[:len(lost)]
    assert client.stats()["counters"]["held_files_closed"] == len(lost)
    assert server.log().count("too many open files") == 1


def test_connections_take_their_descriptors_from_a_full_table(rig, tree):
    server = serve(rig, tree, limits={resource.RLIMIT_NOFILE: 200})
    client = Client(server)
    for path in make_files(tree, 115):
        client.open(path)
    assert client.stats()["open_files"] == 115
    assert all(Client(server).admitted for _ in range(30))
    wait_for(lambda: client.stats()["open_files"] < 115 - 30, "files to be closed")


@pytest.mark.host
def test_most_of_the_limit_of_open_files_can_be_held(rig):
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 16384)
    tree = rig.file_system("tmpfs")
    server = serve(rig, tree, limits={resource.RLIMIT_NOFILE: limit})
    client = Client(server)
    identities = [client.open(path).identity for path in make_files(tree, limit * 6 // 10)]
    assert not client.renew(identities)


# Extended attributes

def test_what_is_served_and_in_which_order(client, tree):
    served = {ACCESS_ACL: acl(7, 5, 7, 0, {USER: 7}), DEFAULT_ACL: acl(7, 0, 5, 0, {USER: 5}),
              "user.empty": b"", "user.bytes": bytes(range(256)), "trusted.overlay.opaque": b"y"}
    for name, value in reversed({**served, "security.label": b"hidden"}.items()):
        os.setxattr(tree / "a", name, value)
    attributes, found = client.xattrs("tree/a")
    assert found == served and list(found)[:2] == [ACCESS_ACL, DEFAULT_ACL]
    assert stat.S_IMODE(attributes.mode) == 0o770
    assert client.ask(XATTRS, "tree/a", length=256).status == NAME_TOO_LONG


@pytest.mark.parametrize("name, value, flags", [
    ("security.label", b"", 0), ("user.note", b"", HAS_XATTRS), ("trusted.note", b"", HAS_XATTRS),
    (ACCESS_ACL, acl(7, 5, 5, 0, {USER: 5}), HAS_XATTRS | HAS_ACL),
    (DEFAULT_ACL, acl(7, 5, 5, 0), HAS_XATTRS | HAS_ACL)],
    ids=["security", "user", "trusted", "access", "default"])
def test_the_flags_say_whether_to_ask(client, tree, name, value, flags):
    os.setxattr(tree / "a", name, value)
    for found in client.look_up("tree/a"), client.list("tree")["a"], client.xattrs("tree/a")[0]:
        assert found.flags & (HAS_XATTRS | HAS_ACL) == flags


def test_neither_a_drive_nor_a_symlink_shows_the_attributes_behind_it(rig, client, tree):
    for path in rig.path / "image", tree / "a":
        os.setxattr(path, "user.note", b"")
    (tree / "link").symlink_to("a")
    for path in "", "drive", "tree/link":
        attributes, found = client.xattrs(path)
        assert not found and not attributes.flags & HAS_XATTRS
    assert not client.list("tree")["link"].flags & HAS_XATTRS


def test_many_and_large_attributes(rig):
    (file := rig.file_system("xfs") / "file").touch()
    wanted = {f"user.{number:0200}": os.urandom(64 * KIB) for number in range(15)}
    wanted[ACCESS_ACL] = acl(6, 4, 4, 0, dict.fromkeys(range(1, 1000), 4))
    for name, value in wanted.items():
        os.setxattr(file, name, value)
    client = Client(serve(rig, file.parent))
    assert client.xattrs("tree/file")[1] == {name: os.getxattr(file, name)
                                             for name in {*wanted, *os.listxattr(file)}
                                             if not name.startswith("security.")}
    os.setxattr(file, "user.last", bytes(64 * KIB))
    assert client.ask(XATTRS, "tree/file", length=MIB).status == NAME_TOO_LONG
    assert stat.S_IMODE(client.look_up("tree/file").mode) == 0o640


def test_what_the_server_may_not_read_is_left_out(rig, tree):
    closed = acl(6, 0, 4, 0, {USER + 1: 4})
    for name, value in {"user.note": b"", "trusted.note": b"", ACCESS_ACL: closed}.items():
        os.setxattr(tree / "a/b/file", name, value)
    client = Client(serve(rig, tree, user=USER))
    assert client.xattrs("tree/a/b/file")[1] == {ACCESS_ACL: closed}


# Measuring

def test_zeros_never_show_what_was_read_before(rig):
    client = Client(rig.serve(write_pattern(rig.path / "image", MIB), "--workers", 1))
    for length in MIB, 1, 0, MIB - 1:
        assert len(client.ask(OPEN, "image", length=MIB).payload) == MIB
        reply = client.ask(ZEROS, length=length)
        assert (reply.status, len(reply.payload), any(reply.payload)) == (0, length, False)


def test_an_unsent_read_reaches_the_drive_and_not_the_wire(client):
    identity = client.open("drive").identity
    reply = client.ask(READ, flags=UNSENT, identity=identity, length=4 * KIB)
    assert (reply.status, reply.payload) == (0, b"") and reply.position > 0
    assert json.loads(client.ask(STATS, length=MIB).payload)["counters"]["read_bytes"] == 4 * KIB
