"""A real Podman, and images built from this machine's own programs, so that no image registry is needed."""

import fcntl
import hashlib
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.programs import TOOLS_DIRECTORY, ensure_installed

# runc runs on either cgroup layout, and Podman's default limits can be above a test machine's hard ones.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""
# The rest of the C library, for programs that a test mounts into the container.
_C_LIBRARY = ("libm.", "libdl.", "librt.", "libpthread.", "libresolv.", "libutil.")


def use_podman(monkeypatch, *programs):
    """Configure Podman for the test, and return the name of an image with BusyBox and `programs`."""
    assert shutil.which("podman"), "These tests need `apt install podman runc busybox-static`."
    monkeypatch.setenv("CONTAINERS_CONF", str(ensure_installed("podman", _write_configuration) / "containers.conf"))
    return _ensure_image(programs)


def _write_configuration(directory):
    directory.mkdir()
    (directory / "containers.conf").write_text(CONTAINERS_CONF)


@cache
def _ensure_image(programs):
    """Build the image unless it exists. A second import would change its id, which is in the key of cached setups."""
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    name = "-".join(["localhost/frontdesk-test", *programs, version])
    with (TOOLS_DIRECTORY / "podman-images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if subprocess.run(["podman", "image", "exists", name]).returncode:
            _build_image(name, programs)
    return name


def _build_image(name, programs):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        root.chmod(0o755)
        (root / "bin").mkdir()
        shutil.copy(shutil.which("busybox"), root / "bin")
        for applet in set(_get_output("busybox", "--list").split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        for program in programs:
            _copy_with_libraries(root, Path("/usr/bin", program))
        for library in Path("/lib").glob("*-linux-gnu/lib*.so.[0-9]"):
            if library.name.startswith(_C_LIBRARY):
                _copy_file(root, library)
        if "perl" in programs:
            modules = next(Path("/usr/lib").glob("*/perl-base"))
            shutil.copytree(modules, root / modules.relative_to("/"))
        archive = subprocess.run(["tar", "-C", root, "-c", "."], check=True, capture_output=True).stdout
        command = ["podman", "import", "--quiet", "--change", "ENV PATH=/usr/bin:/bin", "-", name]
        subprocess.run(command, input=archive, check=True, capture_output=True)


def _copy_with_libraries(root, program):
    for file in (program, *map(Path, re.findall(r"(/\S+) \(", _get_output("ldd", program)))):
        _copy_file(root, file)


def _copy_file(root, file):
    (root / file.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, root / file.relative_to("/"))


def _get_output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
