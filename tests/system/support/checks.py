"""Assertions about failures, which several test files share."""

import contextlib
import errno
import re

import pytest


@contextlib.contextmanager
def fails_with(*numbers):
    """The body must raise an OSError with one of these errno values."""
    __tracebackhide__ = True
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] in [errno.errorcode[number] for number in numbers]


def assert_refused(result, status, *expressions):
    """The command ended with `status` and one line that matches every expression."""
    __tracebackhide__ = True
    assert result.returncode == status, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert not result.stdout
    for expression in expressions:
        assert re.search(str(expression), result.stderr, re.I), result.stderr
