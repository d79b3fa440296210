"""bubblewrap copies the files of /etc into a sandbox, instead of mounting each."""

from pathlib import Path


async def run_command(harness, command, **settings):
    async with harness.open(**settings) as sandbox:
        return (await sandbox.run(command, timeout_seconds=60)).output.head


async def test_etc_file_is_a_read_only_copy_of_host_file(bubblewrap_harness):
    output = await run_command(bubblewrap_harness, "cat /etc/os-release; echo >> /etc/os-release")
    assert output.startswith(Path("/etc/os-release").read_text())
    assert "Read-only file system" in output


async def test_etc_file_is_neither_mounted_nor_open(bubblewrap_harness):
    output = await run_command(bubblewrap_harness, "cut -d ' ' -f 5 /proc/self/mountinfo; readlink /proc/[0-9]*/fd/*")
    assert "/checkout" in output.split()
    assert not [path for path in output.split() if path.endswith(("/passwd", "/hosts", "/os-release"))]


async def test_sandbox_leaves_no_descriptor_open_on_host(bubblewrap_harness):
    async with bubblewrap_harness.open():
        assert not [path for path in Path("/proc/self/fd").iterdir() if path.resolve().name in ("passwd", "os-release")]
