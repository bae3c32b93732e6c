"""What the mount remembers of directories saves round trips, and never misleads an open."""

import errno
import os
import time

import pytest

from support.checks import fails_with
from support.data import let_age
from support.machine import scaled
from support.sources import OWNER, USERS, forget, readers_of
from support.trees import fill_folder

LARGE, SMALL, LINKS = scaled(3000, 1000), 40, scaled(40, 10)
BRIEF = scaled(0.25, 1)
OWN_FOLDERS = "replaced", "added", "closed", "opened", "lagging", "hanging"


@pytest.fixture(scope="module")
def tree(module_rig):
    """Old enough to be remembered. A test changes only a folder that is its own."""
    tree = module_rig.directory()
    fill_folder(tree / "large", LARGE)
    fill_folder(tree / "small", SMALL)
    for folder in *OWN_FOLDERS, "a/b/c", "closed/inner.d", "large/inner", "vouched/b", "links":
        (tree / folder).mkdir(parents=True)
        for name in "first", "second":
            (tree / folder / name).write_text(name)
    os.chown(tree / "opened", OWNER, 0)
    (tree / "opened").chmod(0o700)
    for number in range(LINKS):
        (tree / f"links/{number}").symlink_to("first")
    let_age(tree / "links")
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


def requests_for(mount, function, *arguments):
    with mount.counting() as growth:
        function(*arguments)
    return growth["requests"]


def test_an_unchanged_directory_is_listed_once(rig, server, tree):
    mount = rig.mount(server, "/tree/large", attr_timeout=600)
    names = os.listdir(mount.path)
    assert requests_for(mount, os.listdir, mount.path) == 1

    # An open's second try puts all remembered attributes out of date, as time would.
    (mount / "inner/first").stat()
    (tree / "large/inner/first").write_text("changed")
    assert (mount / "inner/first").read_text() == "changed"
    forget(mount)
    assert requests_for(mount, os.listdir, mount.path) == 1
    assert os.listdir(mount.path) == names
    assert requests_for(mount, lambda: [(mount / name).stat() for name in names]) < LARGE / 3


def test_a_kept_listing_ends_with_a_change_and_lasts_for_its_reader(rig, server, tree):
    mount = rig.mount(server, "/tree/added", attr_timeout=600)
    os.listdir(mount.path)
    with os.scandir(mount.path) as earlier:
        (tree / "added/third").touch()
        assert sorted(os.listdir(mount.path)) == ["first", "second", "third"]
        assert sorted(entry.name for entry in earlier) == ["first", "second"]


def test_a_kept_listing_is_judged_by_the_present_permissions(rig, server, tree):
    mount = rig.mount(server, "/tree", attr_timeout=600)
    assert readers_of(mount / "closed/inner.d") == set(USERS)
    (tree / "closed").chmod(0o700)
    assert readers_of(mount / "closed/inner.d") == set()


def test_one_listing_answers_for_the_neighbours_of_a_name(rig, server, tree):
    mount = rig.mount(server, "/tree/small", attr_timeout=600, negative_timeout=600)

    def look():
        for name in os.listdir(tree / "small"):
            assert (mount / name).stat().st_ctime_ns == (tree / "small" / name).stat().st_ctime_ns
            assert not (mount / f"{name}.missing").exists()

    assert requests_for(mount, look) < SMALL / 2


def test_a_file_that_came_after_the_listing_opens_at_once(rig, server, tree):
    mount = rig.mount(server, "/tree/replaced", attr_timeout=600)
    (mount / "first").stat()
    with fails_with(errno.ENOENT):
        (mount / "third").stat()
    for name in "third", "second":
        (tree / "replaced/new").write_text("brand new")
        (tree / "replaced/new").rename(tree / "replaced" / name)
        assert (mount / name).read_text() == "brand new"


def test_remembered_attributes_lag_no_longer_than_others(rig, server, tree):
    mount = rig.mount(server, "/tree/lagging", attr_timeout=2 * BRIEF)
    (mount / "first").stat()
    os.truncate(tree / "lagging/second", 1)
    time.sleep(1.2 * BRIEF)
    (mount / "second").stat()
    time.sleep(1.2 * BRIEF)
    assert (mount / "second").stat().st_size == 1


def test_a_listing_that_hangs_holds_up_no_lookup(rig, server, tree):
    mount = rig.mount(server, "/tree/hanging", attr_timeout=600)
    with server.hanging("getdents64", tree / "hanging") as await_the_listing:
        assert rig.fork(os.stat, mount / "first").result().st_size == len("first")
        await_the_listing()


def keep_opening(path, seconds):
    opens, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        opens += 1
    return opens


def test_opens_vouch_for_the_directories_on_their_path(rig, server):
    mount = rig.mount(server, "/tree/a", attr_timeout=BRIEF)
    keep_opening(mount / "b/c", BRIEF)
    with mount.counting() as growth:
        opens = keep_opening(mount / "b/c", 4 * BRIEF)
    # Else each of the three would cost four. A pause of the reader can cost them one.
    assert growth["requests"] - opens <= 7


def test_a_directory_that_has_changed_is_not_vouched_for(rig, server, tree):
    mount = rig.mount(server, "/tree/vouched", attr_timeout=BRIEF)
    keep_opening(mount / "b", BRIEF / 2)
    os.utime(tree / "vouched", (1, 1))
    keep_opening(mount / "b", 1.2 * BRIEF)
    assert mount.path.stat().st_mtime == 1


def test_whoever_is_admitted_gets_in_at_once(rig, server, tree):
    mount = rig.mount(server, "/tree/opened", attr_timeout=600)
    assert readers_of(mount / "first") == {OWNER}
    (tree / "opened").chmod(0o755)
    assert readers_of(mount / "first") == set(USERS)


@pytest.mark.sees_callers
def test_a_link_whose_target_is_kept_costs_one_round_trip_and_still_follows_a_swap(
        rig, server, tree):
    mount = rig.mount(server, "/tree/links", attr_timeout=0)

    def epoch():
        assert {(mount / str(number)).read_text() for number in range(LINKS)} == {"first"}

    (mount / "first").read_text()
    assert requests_for(mount, epoch) - requests_for(mount, epoch) >= LINKS / 2
    (tree / "links/next").symlink_to("second")
    (tree / "links/next").rename(tree / "links/0")
    assert (mount / "0").read_text() == "second"
