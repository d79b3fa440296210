"""Changes to a TOML document that keep each comment with its key, item or table."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.container import Container
from tomlkit.items import AoT, Array, Comment, Item, Null, Table, Whitespace

from frontdesk.core.errors import UsageError

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|\'[^\'\n]*\'|#[^\r\n]*|\n')
_BLANK_LINE = re.compile(r"^[ \t]*\n", re.MULTILINE)


def edit_toml(text: str, change: Callable[[TOMLDocument], None]) -> str:
    """Return `text` with `change` applied. The comment directly above a deleted table is deleted with it."""
    document = tomlkit.parse(text)
    # tomlkit parses the comments above a header as the end of the preceding table, and would add keys below them.
    prefixes = _detach_header_prefixes(document)
    change(document)
    remaining_ids = {id(item) for _, _, item in _iter_lines(document)}
    pending_text = ""
    for table, prefix in prefixes:
        if table is None:
            return tomlkit.dumps(document) + pending_text + prefix
        if id(table) in remaining_ids:
            table.trivia.indent = pending_text + prefix + table.trivia.indent
            pending_text = ""
        else:
            # A comment that a blank line separates from the header, such as a section title, is not about this table.
            separate_text = prefix[: max((match.start() for match in _BLANK_LINE.finditer(prefix)), default=0)]
            pending_text += separate_text if "#" in separate_text else ""
    return tomlkit.dumps(document) + pending_text


def set_toml_value(document: TOMLDocument, key_path: Sequence[str], value: object) -> None:
    """Set `value` at `key_path`, creating tables as needed. A `value` of None removes the key.

    Raises `UsageError` if the result would hold anything else, as it can with unusual layouts of the document.
    """
    expected = tomllib.loads(tomlkit.dumps(document))
    _write_value(document, key_path, value)
    actual = tomllib.loads(tomlkit.dumps(document))
    _get_parent_table(actual, key_path)  # An empty parent table may or may not remain in the text.
    if value is None:
        _get_parent_table(expected, key_path).pop(key_path[-1], None)
    else:
        _get_parent_table(expected, key_path)[key_path[-1]] = value
    if actual != expected:
        raise UsageError(f"{'.'.join(key_path)} cannot be changed safely in this file's layout. Edit the file instead.")


def _get_parent_table(data: dict[str, Any], key_path: Sequence[str]) -> dict[str, Any]:
    return reduce(lambda table, name: table.setdefault(name, {}), key_path[:-1], data)


def _write_value(document: TOMLDocument, key_path: Sequence[str], value: object) -> None:
    if value == {} and any(key and key.key == key_path[0] and key.is_dotted() for key, _ in document.body):
        # tomlkit would insert a header between the dotted keys, which moves the later ones into the new table.
        document.append(tomlkit.key(key_path), tomlkit.inline_table())
        return
    table: Any = document
    while len(key_path) > 1 and key_path[0] in table:
        table, key_path = table[key_path[0]], key_path[1:]
    # The missing tables are added at once, because tomlkit returns a stale copy of one added to a split table.
    for name in reversed(key_path[1:]) if value is not None else ():
        value = {name: value}
    key = key_path[0]
    old_value = table.get(key)
    if value is None:
        if old_value is not None and not _comment_out_key(table, key):
            del table[key]
    elif isinstance(value, list) and isinstance(old_value, Array):
        table[key] = _build_commented_array(old_value, value)
    else:
        table[key] = value


def _comment_out_key(table: Any, key: str) -> bool:
    """Replace the line of `key` with `# key: comment` and return True, if that line ends with a comment."""
    if not isinstance(table, Table | TOMLDocument):
        return False
    body = (table.value if isinstance(table, Table) else table).body
    for index, (item_key, item) in enumerate(body):
        if item_key and item_key.key == key and not isinstance(item, Table | AoT) and item.trivia.comment:
            del table[key]
            body[index] = (None, tomlkit.comment(f"{key}: {item.trivia.comment.lstrip('# ')}"))
            return True
    return False


def _build_commented_array(old_value: Array, values: list[str]) -> Array | list[str]:
    """Build an array of `values` in which each comment of `old_value` stays beside or above its item.

    The comment beside a removed item is removed. Those above it move to the end.
    """
    inline_comments: dict[str, str] = {}
    leading_comments: dict[str, list[str]] = {}
    pending_comments: list[str] = []
    item = None
    for token in _STRING_OR_COMMENT.findall(old_value.as_string()):
        if token == "\n":
            item = None
        elif not token.startswith("#"):
            item = tomllib.loads(f"item = {token}")["item"]
            leading_comments.setdefault(item, []).extend(pending_comments)
            pending_comments = []
        elif item is None:
            pending_comments.append(token)
        else:
            inline_comments[item] = f"  {token}"
    if not (inline_comments or pending_comments or any(leading_comments.values())):
        return values
    # A Route whose effort changed is still the same item.
    removed_items = {item.partition("#")[0]: item for item in leading_comments if item not in values}
    lines = []
    for value in values:
        item = value if value in leading_comments else removed_items.get(value.partition("#")[0], value)
        lines += leading_comments.pop(item, [])
        lines.append(f"{tomlkit.string(value).as_string()},{inline_comments.pop(item, '')}")
    lines += [comment for comments in leading_comments.values() for comment in comments] + pending_comments
    return tomlkit.array("[\n" + "".join(f"    {line}\n" for line in lines) + "]")


def _detach_header_prefixes(document: TOMLDocument) -> list[tuple[Table | None, str]]:
    """Remove and return the blank lines and comments above each header. None stands for the end of the file."""
    prefixes: list[tuple[Table | None, str]] = []
    run: list[tuple[Container, int, Item]] = []

    def detach_run(table: Table | None) -> None:
        # Comments between a key and a blank line belong to that key's table.
        blank_indexes = (index for index, (_, _, item) in enumerate(run) if isinstance(item, Whitespace))
        detached = run[next(blank_indexes, len(run) if table is None else 0) :]
        prefixes.append((table, "".join(item.as_string() for _, _, item in detached)))
        for container, index, _ in detached:
            container.body[index] = (None, Null())

    for container, index, item in _iter_lines(document):
        if isinstance(item, Comment | Whitespace):
            run.append((container, index, item))
            continue
        if isinstance(item, Table):
            detach_run(item)
        run = []
    detach_run(None)
    return prefixes


def _iter_lines(container: Container) -> Iterator[tuple[Container, int, Item]]:
    """Yield each value, comment, blank line and table header in document order, with its container and index."""
    for index, (_, item) in enumerate(container.body):
        if not isinstance(item, AoT | Table):
            yield container, index, item
            continue
        for table in item.body if isinstance(item, AoT) else [item]:
            if not table.is_super_table():
                yield container, index, table
            yield from _iter_lines(table.value)
