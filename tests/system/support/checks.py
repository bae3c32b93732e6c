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


def despite_evictions(test):
    """For a test that counts on the page cache, which some kernels thin out every few seconds."""
    @functools.wraps(test)
    def try_again(**fixtures):
        for _ in range(3):
            with contextlib.suppress(AssertionError, OSError):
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
