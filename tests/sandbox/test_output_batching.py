"""A command that makes many small writes does not wake the desk for each."""

import time

from frontdesk.sandbox.output import OutputCapture

WRITE_COUNT = 2_000


async def test_small_writes_are_read_in_batches(bubblewrap_harness, monkeypatch):
    chunks, append_chunk = [], OutputCapture.append
    monkeypatch.setattr(OutputCapture, "append", lambda self, chunk: (chunks.append(chunk), append_chunk(self, chunk)))
    async with bubblewrap_harness.open() as sandbox:
        start_time = time.monotonic()
        command = f"for _ in $(seq {WRITE_COUNT}); do printf .; for _ in {{1..100}}; do :; done; done"
        result = await sandbox.run(command, timeout_seconds=60)
        elapsed_seconds = time.monotonic() - start_time
    assert result.output.head == "." * WRITE_COUNT
    # At most one read in 10 ms, after the first few. A slow machine only raises the limit.
    assert len(chunks) <= 25 + elapsed_seconds / 0.01
