"""Programs and libraries that Debian lacks, from conda-forge."""

from .machine import CACHE
from .processes import run


def conda(*packages):
    """The prefix that holds these packages. It is kept for the next run."""
    prefix = CACHE / "-".join(packages).replace("=", "-")
    if not (prefix / "complete").exists():
        run("micromamba", "create", "--yes", "--channel=conda-forge", "--prefix", prefix, *packages)
        (prefix / "complete").touch()
    return prefix
