"""Operations on slash-separated repository paths."""

from collections.abc import Iterator


def iter_path_prefixes(path: str) -> Iterator[str]:
    """Yield the ancestors of `path`, outermost first, and then `path` itself."""
    return (path[:index] for index, character in enumerate(f"{path}/") if character == "/")
