"""Assertions and retries that several test files share."""

import contextlib
import errno
import functools
import re

import pytest


@contextlib.contextmanager
def fails_with(*numbers):
    """The body must raise an OSError with one of these errno values."""
    __tracebackhide__ = True
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] in [errno.errorcode[number] for number in numbers]


class CacheMiss(AssertionError):
    pass


def assert_no_misses(count):
    """The one check that despite_evictions gives another try."""
    __tracebackhide__ = True
    if count:
        raise CacheMiss(f"{count} went to the server, and not to the kernel's cache")


def despite_evictions(test):
    """For a test that counts on cached listings, which some kernels evict every few seconds.
    The pages of a file need no second try: see read_and_pin()."""
    @functools.wraps(test)
    def try_again(**fixtures):
        for _ in range(3):
            with contextlib.suppress(CacheMiss):
                return test(**fixtures)
        return test(**fixtures)
    return try_again


def assert_refused(result, status, *expressions):
    """The command ended with `status` and one line that matches every expression."""
    __tracebackhide__ = True
    assert result.returncode == status, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert not result.stdout
    for expression in expressions:
        assert re.search(str(expression), result.stderr, re.I), result.stderr
