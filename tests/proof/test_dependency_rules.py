"""Which changes to manifests and lock files need no approval."""

import json

import pytest

from frontdesk.proof.dependencies.declarations import changes_only_versions, list_declared_names
from frontdesk.proof.dependencies.locked_packages import list_approval_reasons, parse_locked_packages


def encode_package_json(version="^1.0.0", **fields):
    return json.dumps({"dependencies": {"ms": version}, **fields}).encode()


@pytest.mark.parametrize("version", ["2.0.0", "^2.1.0-rc.1", ">=1 <3 || 4.x", "*", "1.0.0 - 2.0.0"])
def test_npm_range_is_version_change(version):
    assert changes_only_versions("package.json", encode_package_json(), encode_package_json(version))


@pytest.mark.parametrize(
    "version",
    ["npm:other@1", "user/ms", "file:x", ".", "latest", "1.0.0-a.tgz", "https://example.com/a", "1" * 9999 + "!"],
    ids=lambda version: version[:20],
)
def test_other_npm_specifier_is_not_version_change(version):
    assert not changes_only_versions("package.json", encode_package_json(), encode_package_json(version))


def test_script_edit_is_not_version_change():
    assert not changes_only_versions("package.json", encode_package_json(), encode_package_json(scripts={"build": "x"}))


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [('"Six>=2,<3"', True), ('"six[extra]"', False), ('"six @ https://example.com/a"', False), ('"six", "b"', False)],
)
def test_python_requirement_is_version_change_only_when_specifier_alone_differs(requirements, expected):
    old, new = (f"[dependency-groups]\ndev = [{text}]".encode() for text in ('"six==1"', requirements))
    assert changes_only_versions("pyproject.toml", old, new) is expected


def test_requirement_names_are_listed_when_file_has_bom_and_crlf():
    content = "\ufeffPy_Test>=8\r\n# six\r\n-r base.txt\r\nattrs\r\n".encode()
    assert list_declared_names("requirements.txt", content) == {"py-test", "attrs"}


def parse_npm_lock(**fields):
    entry = {"version": "1.0.0", "resolved": "https://example.com/ms.tgz"} | fields
    return parse_locked_packages("package-lock.json", json.dumps({"packages": {"node_modules/ms": entry}}).encode())


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        ({"name": "other"}, ["other is a new package"]),
        ({"resolved": "git+ssh://git@example.com/ms.git"}, ["ms comes from another source"]),
        ({"hasInstallScript": True}, ["ms 2.0.0 runs code when it is installed"]),
    ],
)
def test_npm_lock_update_needs_approval_unless_only_versions_change(fields, expected):
    assert list_approval_reasons(parse_npm_lock(), parse_npm_lock(version="2.0.0", **fields)) == expected


def test_uv_lock_update_needs_approval_when_version_has_no_wheel():
    template = '[[package]]\nname = "six"\nversion = "{}"\nsource = {{ registry = "https://example.com" }}\n'
    old, new = (parse_locked_packages("uv.lock", template.format(version).encode()) for version in "12")
    assert list_approval_reasons(old, new) == ["six 2 runs code when it is installed"]


def test_lock_update_needs_approval_when_format_is_unknown():
    assert list_approval_reasons(parse_locked_packages("package-lock.json", b'{"dependencies": {}}'), parse_npm_lock())
