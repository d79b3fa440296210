"""The isolation between a sandbox and the host: files, environment and toolchains."""

import shutil
import tempfile
from pathlib import Path

import pytest

from frontdesk.core.errors import SandboxUnavailableError
from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import FileAccessError, SandboxSpec
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.sandbox import host_mounts
from frontdesk.sandbox.provider import LocalSandboxProvider
from tests.support.sandboxes import get_command_output, has_nonzero_exit, write_executables


async def test_sandbox_hides_desk_state_and_other_tickets_and_keeps_system_read_only(sandbox_harness, home):
    home.database_file.write_text("state")
    async with sandbox_harness.open() as sandbox, sandbox_harness.open("other") as other_sandbox:
        await get_command_output(other_sandbox, "echo 1 > file; echo 1 > /tmp/file; echo 1 > ~/file")
        for path in (
            home.database_file,
            sandbox_harness.directory / "other/checkout/file",
            "/tmp/file",
            "~/file",
            "/etc/shadow",
        ):
            assert await has_nonzero_exit(sandbox, f"test -e {path}")
        for path in ("/usr/new", "/new", "/etc/passwd", "/sandbox/output/new"):
            assert await has_nonzero_exit(sandbox, f"echo >> {path}")
        assert await get_command_output(sandbox, "id -u") != "0"
        assert await get_command_output(sandbox, "grep CapEff /proc/self/status") == "CapEff:\t0000000000000000"


async def test_environment_contains_configured_variables_and_no_host_secret(sandbox_harness, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "hidden-value")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hidden-value@127.0.0.1:1")
    settings = {"setup_secrets": ["GITHUB_TOKEN"], "setup_env": {"INDEX": "hidden-value"}}
    async with sandbox_harness.open(env={"MODE": "it's $a test", "PATH": "/first:$PATH"}, **settings) as sandbox:
        assert "hidden-value" not in await get_command_output(
            sandbox, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"
        )
        assert await get_command_output(sandbox, 'echo "$MODE ${PATH%%:*}"; ls') == "it's $a test /first"


async def test_read_only_mounts_and_checkout_reject_writes(sandbox_harness):
    objects = sandbox_harness.directory / "mirror, too" / "objects"
    write_executables(objects.parent, {"objects/pack": "data", "config": "token"})
    async with sandbox_harness.open(read_only=True, read_only_mounts=(objects,)) as sandbox:
        assert await get_command_output(sandbox, f"cat '{objects}/pack'") == "data"
        for command in (f"rm -f '{objects}/pack'", f"cat '{objects}/../config'", "touch new"):
            assert await has_nonzero_exit(sandbox, command)
        with pytest.raises(FileAccessError, match="read-only"):
            await sandbox.write_file("new", b"")


async def test_read_only_mount_works_when_under_var_tmp(bubblewrap_harness):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        write_executables(Path(name), {"objects/pack": "data", "config": "token"})
        async with bubblewrap_harness.open(read_only_mounts=(Path(name, "objects"),)) as sandbox:
            assert (
                await get_command_output(sandbox, "touch /var/tmp/own; find /var/tmp -type f -printf '%f\n' | sort")
                == "own\npack"
            )


async def test_write_file_preserves_content_and_mode(sandbox_harness):
    content = bytes(range(256)) * 2000
    async with sandbox_harness.open() as sandbox:
        for path in ("a b/it's/-$(x)*\n.txt", "/tmp/new/file", "工单"):
            await sandbox.write_file(path, content)
            assert await sandbox.read_file(path, max_bytes=len(content)) == content
        await get_command_output(sandbox, "chmod 755 工单; ln -s 工单 link")
        await sandbox.write_file("link", b"")
    assert (sandbox_harness.checkout / "工单").stat().st_mode & 0o777 == 0o755
    assert (sandbox_harness.checkout / "工单").read_bytes() == b"" and (sandbox_harness.checkout / "link").is_symlink()
    assert sorted(path.name for path in sandbox_harness.checkout.iterdir()) == ["a b", "link", "工单"]


async def test_python_imports_same_size_edit_when_written_by_write_file(bubblewrap_harness):
    async with bubblewrap_harness.open() as sandbox:
        for digit in "12":
            await sandbox.write_file("shop.py", f"print({digit})".encode())
            assert (
                await get_command_output(sandbox, "touch -d 2020-01-01 shop.py; /usr/bin/python3 -c 'import shop'")
                == digit
            )


async def test_python_imports_same_size_edit_when_written_by_command(bubblewrap_harness):
    edits = "for n in 1 2; do echo \"print($n)\" > shop.py; touch -d 2020-01-01 shop.py; python3 -c 'import shop'; done"
    async with bubblewrap_harness.open() as sandbox:
        assert await get_command_output(sandbox, edits) == "1\n2"


async def test_file_access_error_names_the_reason(sandbox_harness):
    async with sandbox_harness.open() as sandbox:
        await get_command_output(sandbox, "mkdir directory; mkfifo pipe; echo 12345 > big")
        reasons = {
            "no/such": "does not exist",
            "directory": "is a directory",
            "pipe": "not a regular",
            "big": "larger than 5",
        }
        for path, expected_error in (reasons | {"": "not a path", "/dev/zero": "not a regular"}).items():
            with pytest.raises(FileAccessError, match=expected_error):
                await sandbox.read_file(path, max_bytes=5)
        reasons = {
            "directory": "is a directory",
            "pipe": "not a regular",
            "../x": "outside",
            "big/x/y": "Not a directory",
        }
        for path, expected_error in reasons.items():
            with pytest.raises(FileAccessError, match=expected_error):
                await sandbox.write_file(path, b"x" * 200_000)


async def test_file_access_is_refused_when_symlink_leaves_checkout(sandbox_harness):
    outside = sandbox_harness.directory / "outside"
    write_executables(outside, {"private": "mine"})
    links = {"file": outside / "private", "directory": outside, "system": "/etc/passwd", "home": "/sandbox/home"}
    for name, target in links.items():
        (sandbox_harness.checkout / name).symlink_to(target)
    async with sandbox_harness.open() as sandbox:
        for path in ("file", "directory/private", "system", "home/new/file", str(outside / "private")):
            with pytest.raises(FileAccessError):
                await sandbox.read_file(path, max_bytes=1000)
        for path in ("file", "directory/private", "directory/new/file", "system", "home/new/file"):
            with pytest.raises(FileAccessError, match="symlink"):
                await sandbox.write_file(path, b"theirs")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"private": "mine"}


@pytest.mark.parametrize(
    ("programs", "settings", "expected_error"),
    [
        ({}, {}, "apt install bubblewrap"),
        ({"bwrap": "#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1"}, {}, "No permissions"),
        ({}, {"image": "any"}, "install Podman or Docker"),
        ({"docker": "#!/bin/sh\necho 'Cannot connect' >&2; exit 1"}, {"image": "any"}, "Cannot connect"),
    ],
)
async def test_open_raises_when_no_backend_works(bubblewrap_harness, monkeypatch, programs, settings, expected_error):
    write_executables(bubblewrap_harness.directory / "programs", programs)
    monkeypatch.setenv("PATH", str(bubblewrap_harness.directory / "programs"))
    with pytest.raises(SandboxUnavailableError, match=expected_error):
        async with bubblewrap_harness.open(**settings):
            pytest.fail("The sandbox opened.")


async def test_verify_backend_raises_when_bubblewrap_start_times_out(bubblewrap_harness, monkeypatch):
    write_executables(
        bubblewrap_harness.directory / "programs",
        {"bwrap": '#!/bin/sh\ncase "$*" in *--disable-userns*) exec /bin/sleep 60;; esac'},
    )
    monkeypatch.setenv("PATH", str(bubblewrap_harness.directory / "programs"))
    monkeypatch.setattr("frontdesk.sandbox.bubblewrap._START_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SandboxUnavailableError, match="did not start within"):
        await bubblewrap_harness.sandboxes.verify_backend(RepoSettings(url="shop"))


async def test_toolchains_under_the_home_directory_work_without_their_credentials(bubblewrap_harness, monkeypatch):
    user_home = bubblewrap_harness.directory / "user"
    programs = (".pyenv/shims/python9", ".cargo/bin/cargo", ".nvm/versions/node/v99.0.0/bin/node99", ".local/bin/uv")
    programs += (".local/share/uv/python/cpython-3.99/bin/python3.99", "sdk/bin/ruby")
    private_files = (".cargo/credentials.toml", ".npmrc", ".nvm/versions/node/v99.0.0/etc/npmrc", ".local/bin/deploy")
    private_files += (".local/share/uv/credentials/credentials.toml", ".ssh/id_ed25519", "notes.txt", "sdk/notes.txt")
    write_executables(
        user_home, dict.fromkeys(programs, "#!/bin/sh\necho works") | dict.fromkeys(private_files, "hidden-value")
    )
    for name in ("PYENV_ROOT", "CARGO_HOME", "RUSTUP_HOME", "NVM_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(user_home))
    directories = (
        user_home / ".cargo/bin",
        user_home / ".local/bin",
        user_home / "sdk/bin",
        shutil.which("bwrap").removesuffix("bwrap"),
    )
    monkeypatch.setenv("PATH", ":".join(map(str, directories)))
    async with bubblewrap_harness.open() as sandbox:
        for program in programs:
            assert await get_command_output(sandbox, program.rpartition("/")[2]) == "works"
        assert await get_command_output(sandbox, f"grep -r hidden-value {user_home} || true") == ""
        assert await has_nonzero_exit(sandbox, f"touch {user_home}/.cargo/bin/cargo")


async def test_private_directories_stay_hidden_when_under_a_mounted_directory(tmp_path, monkeypatch):
    system, checkout = tmp_path / "system", tmp_path / "checkout"
    files = ("desk/frontdesk.db", "user/notes", "shop/.env", "desk/mirrors/objects/pack", "library")
    write_executables(system, dict.fromkeys(files, ""))
    checkout.mkdir()
    monkeypatch.setenv("HOME", str(system / "user"))
    settings = RepoSettings(url=str(system / "shop"), toolchains=[str(system)])
    spec = SandboxSpec(checkout, tmp_path / "state", settings, read_only_mounts=(system / "desk/mirrors/objects",))
    async with LocalSandboxProvider(Home(system / "desk")).open(spec) as sandbox:
        assert (
            await get_command_output(sandbox, f"cd {system}; find . -type f | sort")
            == "./desk/mirrors/objects/pack\n./library"
        )


def test_find_toolchains_excludes_virtual_environments(tmp_path, monkeypatch):
    write_executables(tmp_path, {"venv/pyvenv.cfg": "", "venv/bin/python3": ""})
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"))
    assert not [
        directory for directory in host_mounts.find_toolchains().mounted_paths if directory.is_relative_to(tmp_path)
    ]
