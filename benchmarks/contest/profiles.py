"""Groups the output of `profile_imports.py` into the parts of a command's cost."""

import sys

_STANDARD_LIBRARY, _OTHER_LIBRARIES = "Importing the standard library", "Importing Typer, msgspec and other libraries"
_REMAINDER, _CHILDREN = "The interpreter, and the command's own work", "git, bubblewrap and bash"
_PACKAGES_BY_PART = {
    "Importing SQLAlchemy": {"sqlalchemy"},
    "Importing pydantic, which Typer also uses": {"annotated_types", "pydantic", "pydantic_core", "typing_inspection"},
    "Importing aiohttp": {"aiohappyeyeballs", "aiohttp", "attr", "idna", "multidict", "propcache", "yarl"},
    "Importing Frontdesk's own modules": {"frontdesk"},
    _STANDARD_LIBRARY: sys.stdlib_module_names,
}
PARTS = (*_PACKAGES_BY_PART, _OTHER_LIBRARIES, _REMAINDER, _CHILDREN)


def parse_profile(text, command, tree_seconds=None):
    """Return readings named `COMMAND: PART: UNIT`. `tree_seconds` is the CPU time with child processes."""
    costs = {package: (float(seconds), int(size)) for package, seconds, size in map(str.split, text.splitlines())}
    process_seconds, process_bytes = costs.pop("*")
    seconds_by_part, bytes_by_part = dict.fromkeys(PARTS, 0), dict.fromkeys(PARTS, 0)
    for package, (seconds, size) in costs.items():
        part = next((part for part, packages in _PACKAGES_BY_PART.items() if package in packages), _OTHER_LIBRARIES)
        seconds_by_part[part] += seconds
        bytes_by_part[part] += size
    seconds_by_part[_REMAINDER] = process_seconds - sum(seconds_by_part.values())
    bytes_by_part[_REMAINDER] = process_bytes - sum(bytes_by_part.values())
    seconds_by_part[_CHILDREN] = tree_seconds - process_seconds if tree_seconds else 0
    readings = {f"{command}: {part}: ms": seconds * 1e3 for part, seconds in seconds_by_part.items()}
    return readings | {f"{command}: {part}: MB": size / 1e6 for part, size in bytes_by_part.items()}
