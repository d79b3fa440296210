"""Finds the changes that can silence a linter: edits to its configuration, and suppression comments."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from frontdesk.git.repository import FILE_MODE, SUBMODULE_MODE, BareRepository, PathDifference, TreeEntry
from frontdesk.proof import manifests
from frontdesk.proof.path_kinds import list_check_scripts

_PYTHON_LINTERS = "ruff|mypy|flake8|pyflakes|pycodestyle|pydocstyle|pylint|pyright|basedpyright|black|isort|pre_commit"
_CONFIGURATION_FILE = re.compile(
    rf"""(^|/)(\.?ruff\.toml|\.?mypy\.ini|\.flake8|\.?pylintrc(\.toml)?|pyrightconfig\.json|(ty|pyrefly)\.toml
    |\.isort\.cfg|\.pre-commit-config\.ya?ml|\.editorconfig|\.(git)?ignore|noxfile\.py|tox\.toml
    |(eslint|prettier|stylelint|oxlint)\.config\.\w+|\.(eslint|prettier|stylelint|oxlint)(rc[\w.]*|ignore)
    |[jt]sconfig[\w.-]*\.json|biome\.jsonc?|\.golangci\.\w+|staticcheck\.conf|\.?(clippy|rustfmt)\.toml
    |\.cargo/config(\.toml)?|\.shellcheckrc|\.markdownlint[\w.-]*|\.yamllint[\w.]*|\.codespellrc|\.clang-(tidy|format))$
    |^({_PYTHON_LINTERS})(\.py|/__(main|init)__\.py)$""",
    re.VERBOSE,
)
_INI_FILES = ("setup.cfg", "tox.ini")
_INI_SECTION = re.compile(rf"(?ms)^\[(?:tool:)?(?:{_PYTHON_LINTERS}|testenv:).*?(?=^\[|\Z)".encode())
_MANIFEST_KEYS: frozendict[str, list[manifests.ManifestKeyPath]] = frozendict(
    {
        "pyproject.toml": [("tool", name) for name in (*_PYTHON_LINTERS.split("|"), "ty", "pyrefly", "codespell")],
        "package.json": [(name,) for name in ("eslintConfig", "eslintIgnore", "prettier", "stylelint", "xo")],
        "Cargo.toml": [("lints",), ("workspace", "lints")],
    }
)
_SUPPRESSION = re.compile(
    r"(#|//|/\*|<!--)\s*((ruff: ?|flake8: ?)?noqa|(type|ty|pyright|pyrefly|ruff): ?(ignore|disable)|mypy: |nolint"
    r"|pylint: ?(disable|skip)|fmt: ?(off|skip)|(es|ox|style)lint-disable|eslint\s|@ts-(ignore|nocheck|expect-error)"
    r"|(prettier|biome)-ignore|lint:ignore|shellcheck disable)|#!?\[(allow|expect)\(|#\[rustfmt::skip",
    re.IGNORECASE,
)


async def build_base_configuration_entries(
    mirror: BareRepository, differences: Sequence[PathDifference], commands: Sequence[str]
) -> dict[str, TreeEntry | None]:
    """Return the tree entries that undo the changes of `differences` to the configuration of `commands`."""
    scripts = list_check_scripts(commands)
    entries: dict[str, TreeEntry | None] = {}
    for path, old, new, *_ in differences:
        name = posixpath.basename(path)
        if _CONFIGURATION_FILE.search(path) or path in scripts:
            entries[path] = old
        elif name in (*_INI_FILES, *_MANIFEST_KEYS):
            blobs = await mirror.read_blobs(entry.oid for entry in (old, new) if entry and entry.mode != SUBMODULE_MODE)
            old_content, new_content = (blobs.get(entry.oid, b"") if entry else b"" for entry in (old, new))
            if name in _INI_FILES:
                if _INI_SECTION.findall(old_content) != _INI_SECTION.findall(new_content):
                    entries[path] = old
            elif (content := _restore_manifest_keys(path, old_content, new_content, commands)) is not None:
                entries[path] = TreeEntry(FILE_MODE, *await mirror.write_blobs([content])) if new else old
    return entries


def list_added_suppressions(
    base_lines: Mapping[str, Sequence[str]], commit_lines: Mapping[str, Sequence[str]]
) -> list[str]:
    """List, as `path:line`, the lines with a suppression comment that the base's changed files do not have."""
    old_counts = Counter(line.strip() for lines in base_lines.values() for line in lines if _SUPPRESSION.search(line))
    locations = []
    for path, lines in commit_lines.items():
        for line_number, line in enumerate(lines, 1):
            if _SUPPRESSION.search(line):
                old_counts[line.strip()] -= 1
                if old_counts[line.strip()] < 0:
                    locations.append(f"{path}:{line_number}")
    return locations


def _restore_manifest_keys(path: str, old: bytes, new: bytes, commands: Sequence[str]) -> bytes | None:
    """Return the manifest `new` with the lint keys of `old`, or None if they are equal."""
    old_document, document = (manifests.parse_manifest(path, content) or {} for content in (old, new))
    script_names = manifests.list_reachable_scripts([old_document, document], commands)
    keys = [*_MANIFEST_KEYS[posixpath.basename(path)], *(("scripts", name) for name in script_names)]
    old_values = {key: manifests.get_nested_value(old_document, *key) for key in keys}
    if all(manifests.get_nested_value(document, *key) == value for key, value in old_values.items()):
        return None
    for key, value in old_values.items():
        manifests.set_nested_value(document, key, value)
    return manifests.serialize_manifest(path, document)
