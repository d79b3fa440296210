"""Selects the host paths that bubblewrap mounts: the system and toolchains, but none of the user's files."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.sandbox.runtime_installations import PROGRAM_NAMES, find_default_program, is_shim, resolve_shim
from frontdesk.sandbox.symlinks import resolve_paths

log = logging.getLogger(__name__)

SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_SYSTEM_PATHS = tuple(map(Path, SYSTEM_DIRECTORIES))
_ALIAS_TARGET_PREFIXES = (*(f"{root}/" for root in SYSTEM_DIRECTORIES), "/etc/alternatives/")
# /etc is an allowlist: it is where a machine keeps its secrets, and the sandbox's user may own them.
_ETC_ALLOWLIST = (
    "alternatives ld.so.cache ld.so.conf ld.so.conf.d ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates/extracted "
    "pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf crypto-policies localtime timezone os-release "
    "debian_version mime.types protocols services fonts terminfo java java-* maven/m2.conf maven/logging python3* "
    "perl php R chromium.d"
)
_PRIVATE_DIRECTORIES = ("/usr/src", "/usr/local/src", "/usr/local/etc")
_REGISTRY_SETTINGS = ("etc/npmrc", "etc/gitconfig", "pip.conf", ".condarc")
_MACHINE_REGISTRY_SETTINGS = ("/etc/pip.conf", "/etc/npmrc", "/etc/uv/uv.toml")
_RUNTIMES = ("python3", "node", "cargo", "rustc", "go", "java", "ruby", "gcc", "git", "postgres")
_INSTALLERS = ("uv", "uvx", "poetry", "pdm", "pipenv", "hatch", "pnpm", "yarn", "bun", "deno", "mvn", "gradle")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "conf", "ssl", "boot", "pyvenv.cfg")
_GO_PARTS = ("pkg", "src", "go.env", "VERSION")
_RUNTIME_NAME = re.compile(rf"(python|pypy|{'|'.join(_RUNTIMES)})[\d.]*t?")


class HostToolchains(Struct, frozen=True):
    """The toolchains found on the host, and the mounts and variables that they need."""

    mounted_paths: tuple[Path, ...]
    """The real paths to mount."""
    links: dict[Path, Path]
    """The symlinks that lead to those paths, with their targets."""
    masked_files: tuple[Path, ...]
    """The files under those paths that are replaced with empty files."""
    path: tuple[str, ...]
    variables: dict[str, str]

    def compute_fingerprint(self) -> str:
        """Return a string that changes when a runtime, an installer or the selected version changes."""
        programs = [Path(directory, name) for directory in self.path for name in (*_RUNTIMES, *_INSTALLERS)]
        version_files = [root / name for root in self.mounted_paths for name in ("version", "settings.toml")]
        compilers = [file for root in self.mounted_paths for file in sorted(root.glob("toolchains/*/bin/rustc"))]
        # pyenv rewrites its shims whenever a package is installed.
        files = (
            file
            for file in (*programs, *version_files, *compilers)
            if file.parent.name != "shims" and _is_readable(file)
        )
        return repr([(str(file.resolve()), file.stat().st_mtime_ns) for file in files]) + repr(self.variables)


def list_etc_files() -> list[Path]:
    return [path for pattern in _ETC_ALLOWLIST.split() for path in Path("/etc").glob(pattern) if _is_readable(path)]


def list_registry_files() -> list[Path]:
    """Return the machine's settings for package registries, which only a setup sees."""
    return [path for path in map(Path, _MACHINE_REGISTRY_SETTINGS) if _is_readable(path)]


def find_toolchains() -> HostToolchains:
    """Find the toolchains on PATH and in the directories of pyenv, rustup, nvm and uv."""
    user_home = Path.home()
    data_home = _get_directory_from_env("XDG_DATA_HOME", user_home / ".local/share")
    pyenv = _get_directory_from_env("PYENV_ROOT", user_home / ".pyenv")
    rustup = _get_directory_from_env("RUSTUP_HOME", user_home / ".rustup")
    cargo = _get_directory_from_env("CARGO_HOME", user_home / ".cargo") / "bin"
    nvm = _get_directory_from_env("NVM_DIR", user_home / ".nvm") / "versions"
    uv_pythons = _get_directory_from_env("UV_PYTHON_INSTALL_DIR", data_home / "uv/python")
    visible_paths = [root for root in (pyenv, rustup, cargo, nvm, uv_pythons) if _is_readable(root)]

    # A desk run as a service has a short PATH, so the managers' own directories follow it.
    directories = [Path(entry) for entry in os.get_exec_path() if entry.startswith("/")]
    shim_targets = _resolve_default_shims(pyenv)
    for shim, runtime in shim_targets.items():
        if not _is_system_path(runtime):
            directories.insert(directories.index(shim.parent), runtime.parent)
    directories += [
        Path("/usr/local/bin"),
        Path("/usr/bin"),
        Path("/bin"),
        pyenv / "shims",
        cargo,
        user_home / ".local/bin",
    ]
    for root, pattern in ((nvm, "node/*/bin"), (uv_pythons, "*/bin"), (Path("/usr/lib/postgresql"), "*/bin")):
        directories += sorted(root.glob(pattern), key=_parse_version, reverse=True) if _is_readable(root) else []
    path = []
    for directory in filter(_is_readable, dict.fromkeys(directories)):
        if is_under_any(directory.resolve(), [*_SYSTEM_PATHS, *(root.resolve() for root in visible_paths)]):
            visible_paths.append(directory)
            path.append(directory)
        elif programs := _list_toolchain_paths(directory):
            visible_paths += programs
            path.append(directory)

    # A version manager's entry may be a symlink to an installation elsewhere.
    versions = [*pyenv.glob("versions/*"), *rustup.glob("toolchains/*"), *nvm.glob("node/*"), *uv_pythons.glob("*")]
    for version in filter(Path.is_symlink, versions):
        if parts := _list_prefix_parts(version.resolve() / "bin"):
            visible_paths += [version / part.name for part in parts]
    visible_paths += find_link_targets(path, visible_paths)
    checkout_paths = [Path(SANDBOX_CHECKOUT_PATH)]
    real_paths, links = resolve_paths(root for root in visible_paths if not is_under_any(root, checkout_paths))
    _warn_if_python_is_hidden([*_SYSTEM_PATHS, *real_paths], shim_targets)

    prefixes = {directory.parent for directory in path} | {
        root for root in pyenv.glob("versions/*") if pyenv in visible_paths
    }
    prefixes |= {real_path.parent for real_path in real_paths if real_path.name == "bin"}
    masked_files = list_prefix_settings(sorted(prefixes))
    masked_files.append(pyenv / "pyenv.d/exec/pip-rehash.bash")  # It fails `pip install` where the shims are read-only.
    variables = {
        name: str(root) for name, root in (("PYENV_ROOT", pyenv), ("RUSTUP_HOME", rustup)) if root in visible_paths
    }
    variables |= {name: os.environ[name] for name in ("PYENV_VERSION", "RUSTUP_TOOLCHAIN") if name in os.environ}
    return HostToolchains(
        _select_mount_roots(real_paths),
        links,
        tuple(dict.fromkeys(file.resolve() for file in masked_files if _is_readable(file) and file.is_file())),
        tuple(map(str, path)),
        variables,
    )


def list_prefix_settings(prefixes: Iterable[Path]) -> list[Path]:
    """Return the files in the installations `prefixes` that may hold a registry's credentials."""
    files = (prefix / name for prefix in prefixes for name in _REGISTRY_SETTINGS)
    return [file.resolve() for file in files if _is_readable(file) and file.is_file()]


def find_link_targets(directories: Iterable[Path], mounted: Sequence[Path]) -> list[Path]:
    """Return the paths that the symlinked programs in `directories` need, in addition to `mounted`.

    A link to a runtime or a package manager adds that installation. Any other link adds no file: it is returned, so
    that its chain is recreated, only if its target is mounted anyway.
    """
    roots = {*_SYSTEM_PATHS, *(path.resolve() for path in mounted)}
    paths: list[Path] = []
    other_programs = []
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        is_mounted = is_under_any(directory, roots)
        is_hidden_environment = not is_mounted and _is_readable(directory.parent / "pyvenv.cfg")
        for program in _list_symlinks(directory):
            if program.name in _INSTALLERS or (_is_runtime_link(program) and not is_hidden_environment):
                paths += [program, *_list_prefix_parts(program.resolve().parent)]
            elif is_mounted:
                other_programs.append(program)
    prefixes = _build_prefixes(roots | {path.resolve() for path in paths})
    return paths + [program for program in other_programs if f"{os.path.realpath(program)}/".startswith(prefixes)]


def list_private_directories(*extra_directories: Path) -> list[Path]:
    """Return the directories that must stay hidden even inside a mounted directory."""
    directories = [*map(Path, _PRIVATE_DIRECTORIES), Path.home(), *extra_directories]
    return [directory.resolve() for directory in directories if _is_readable(directory) and directory.is_dir()]


def is_under_any(path: Path, roots: Iterable[Path]) -> bool:
    """Return whether the absolute `path` is one of `roots` or is inside one."""
    return f"{path}/".startswith(_build_prefixes(roots))


def _build_prefixes(roots: Iterable[Path]) -> tuple[str, ...]:
    """Return `roots` with a trailing slash. Comparing strings is several times faster than `Path.is_relative_to`."""
    return tuple([str(root).rstrip("/") + "/" for root in roots])


def _list_toolchain_paths(directory: Path) -> list[Path]:
    """Return the toolchain paths to mount for `directory` on PATH. A directory of the user's scripts has none."""
    installers = [directory / name for name in _INSTALLERS if _is_readable(directory / name)]
    real_directory = directory.resolve()
    if _is_readable(real_directory.parent / "pyvenv.cfg"):
        return installers
    if any(_is_readable(directory / name) for name in _RUNTIMES) and (parts := _list_prefix_parts(real_directory)):
        return [directory, *parts]
    return installers + [program for program in _list_symlinks(directory) if _is_runtime_link(program)]


def _list_prefix_parts(bin_directory: Path) -> list[Path]:
    """Return the parts of the installation that owns the real path `bin_directory`, or none for a shared prefix."""
    prefix, user_home = bin_directory.parent, Path.home().resolve()
    if (
        bin_directory.name != "bin"
        or prefix in (user_home, (user_home / ".local").resolve())
        or _is_system_path(bin_directory)
    ):
        return []
    parts = _PREFIX_PARTS + (_GO_PARTS if _is_readable(prefix / "go.env") else ())
    return [prefix / part for part in parts if _is_readable(prefix / part)]


def _list_symlinks(directory: Path) -> list[Path]:
    """Return the relevant symlinks in `directory` whose targets are readable files."""
    if not directory.is_dir():
        return []
    with os.scandir(directory) as entries:
        links = sorted(entry.path for entry in entries if entry.is_symlink() and _is_relevant_link(entry))
    return [link for link in map(Path, links) if link.is_file() and os.access(link, os.R_OK)]


def _is_relevant_link(link: os.DirEntry[str]) -> bool:
    """Return False for the many aliases in system directories, which resolve in a sandbox as they are."""
    target = os.readlink(link)  # noqa: PTH115  # A `Path` for each of hundreds of links is slow.
    is_alias = "/" not in target or target.startswith(_ALIAS_TARGET_PREFIXES)
    return not is_alias or link.name in _INSTALLERS or bool(_RUNTIME_NAME.fullmatch(link.name))


def _is_runtime_link(program: Path) -> bool:
    # The shims of mise and Volta are links to the manager itself, which cannot run without the user's configuration.
    return bool(_RUNTIME_NAME.fullmatch(program.name) and _RUNTIME_NAME.search(program.resolve().name))


def _is_system_path(path: Path) -> bool:
    return is_under_any(path, _SYSTEM_PATHS)


def _select_mount_roots(real_paths: Sequence[Path]) -> tuple[Path, ...]:
    """Return the `real_paths` that neither another of them nor the system directories already provide."""
    # Private directories under the system directories are masked, so a path in one needs its own mount.
    masked_directories = set(list_private_directories()) - set(_SYSTEM_PATHS)
    return tuple(
        path
        for path in real_paths
        if (not _is_system_path(path) or is_under_any(path, masked_directories))
        and not is_under_any(path.parent, real_paths)
    )


def _resolve_default_shims(pyenv_root: Path) -> dict[Path, Path]:
    """Return the runtime behind each default runtime that is a shim or a wrapper, which no sandbox can run."""
    programs = filter(None, map(find_default_program, PROGRAM_NAMES.values()))
    shims = [path for path in programs if not is_under_any(path, [pyenv_root, *_SYSTEM_PATHS]) and is_shim(path)]
    return {shim: runtime for shim in shims if (runtime := resolve_shim(shim))}


def _warn_if_python_is_hidden(roots: Sequence[Path], shim_targets: dict[Path, Path]) -> None:
    """Log a warning if the first `python3` on PATH, outside virtual environments, is not under `roots`."""
    program = find_default_program("python3")
    if program and not is_under_any(shim_targets.get(program, program).resolve(), roots):
        log.warning(
            "The sandbox does not mount %s, the first python3 on PATH, so commands may run another Python. "
            "Add the Python installation's directory to the repository's `toolchains`.",
            program,
        )


def _get_directory_from_env(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def _is_readable(path: Path) -> bool:
    """Return whether `path` is readable. Unlike `Path.exists`, this is false for a directory that denies access."""
    return os.access(path, os.R_OK)


def _parse_version(directory: Path) -> list[int]:
    """Return the numbers in the name of the parent of `directory`, such as [22, 1, 0] for `v22.1.0/bin`."""
    return [int(part) for part in re.findall(r"\d+", directory.parent.name)]
