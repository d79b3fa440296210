"""The runtime versions that a repository requires."""

from typing import Literal, NamedTuple

type RuntimeName = Literal["python", "node", "go"]


class VersionRequirement(NamedTuple):
    """A constraint on the version of `runtime`, as the file `origin` states it."""

    runtime: RuntimeName
    constraint: str
    """A version prefix such as `3.12`, or a range in the syntax of PEP 440, Poetry or npm. Empty allows any."""
    origin: str
    tested_versions: tuple[str, ...] = ()
    """The version prefixes that the project's CI tests."""
