"""The `read`, `edit` and `write` tools. The sandbox limits file access; these tools also enforce the Ticket's paths."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from frontdesk.core.events.worker import ContextStarted, InstructionAdded, JobEnded, ToolCompleted
from frontdesk.core.model_messages import Image
from frontdesk.core.ports.sandbox import FileAccessError
from frontdesk.core.secrets import REDACTED, redact_bytes
from frontdesk.utils.globs import list_unmatched_paths
from frontdesk.utils.images import detect_image_type
from frontdesk.utils.text import format_count
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.message_rendering import MAX_IMAGE_BYTES
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tool_outputs import OUTPUT_REFERENCE_PREFIX
from frontdesk.worker.tools.argument_repair import pop_argument
from frontdesk.worker.tools.base import Tool, ToolError, normalize_checkout_path, truncate_to_bytes
from frontdesk.worker.tools.text_files import TextFile
from frontdesk.worker.tools.text_replacement import replace_text

_MAX_FILE_BYTES = 32 * 1024 * 1024
_MAX_INLINE_DECODE_BYTES = 100_000


class _FileTool(Tool, frozen=True):
    path: str

    def validate_call(self, context: WorkerContext) -> None:
        if not self.path.strip() or "\0" in self.path or len(self.path) > 4_096:
            raise ToolError("path must name a file.")

    def list_paths(self) -> Iterable[str]:
        return [normalize_checkout_path(self.path)]


class _FileChangeTool(_FileTool, frozen=True):
    def validate_call(self, context: WorkerContext) -> None:
        _FileTool.validate_call(self, context)
        path = normalize_checkout_path(self.path)
        if not path.startswith("/") and list_unmatched_paths([path], context.constraints.paths):
            raise ToolError(f"{path} is outside the paths that you may change: {', '.join(context.constraints.paths)}.")


class Read(_FileTool, frozen=True):
    """Read a text file or image. offset: first line, from 1. limit: line count."""

    offset: int = 1
    limit: int = 0

    @classmethod
    def adapt_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert a last line number to `limit`. Other unknown arguments are dropped, as reading changes nothing."""
        if (last_line := pop_argument(arguments, ("endline", "lineend", "toline"))) is not None:
            with suppress(ValueError, TypeError):
                arguments.setdefault("limit", int(last_line) - max(int(arguments.get("offset", 1)), 1) + 1)
        return cls.drop_unknown_arguments(arguments)

    async def run(self, session: WorkerSession) -> str:
        if self.path.startswith(OUTPUT_REFERENCE_PREFIX):
            return await self._read_pruned_output(session)
        content = await (await session.get_sandbox()).read_file(self.path, max_bytes=_MAX_FILE_BYTES)
        if media_type := detect_image_type(content):
            if len(content) > MAX_IMAGE_BYTES:
                raise ToolError(f"The image has {len(content):,} bytes. The most is {MAX_IMAGE_BYTES:,}.")
            session.recorder.add_events(
                InstructionAdded(f"The image {self.path}:", images=(Image(media_type, content),))
            )
            return "The image follows."
        if len(content) > _MAX_INLINE_DECODE_BYTES or not content.isascii() or b"\0" in content:
            return await asyncio.to_thread(self._format_page, content, session.output_limit_bytes)
        return self._format_page(content, session.output_limit_bytes)

    def _format_page(self, content: bytes, max_bytes: int) -> str:
        """Return the lines selected by `offset` and `limit` that fit in `max_bytes`, with a note if more follow."""
        content = TextFile.from_bytes(content).display_text.encode()
        if not content:
            return "(empty file)"
        line_count = content.count(b"\n") + (not content.endswith(b"\n"))
        first_line = max(self.offset, 1)
        if first_line > line_count:
            raise ToolError(f"The file has only {format_count(line_count, 'line')}.")
        start_offset = _find_line_offset(content, first_line)
        # Read one UTF-8 character past the limit, to detect truncation.
        chunk = content[start_offset : start_offset + max_bytes + 4]
        text = chunk.decode(errors="replace")
        visible_text = truncate_to_bytes(text, max_bytes)
        lines = visible_text.removesuffix("\n").split("\n")
        is_truncated = visible_text != text or len(chunk) > max_bytes + 3
        if is_truncated and not visible_text.endswith("\n"):
            if len(lines) == 1:
                note = f"[Line {first_line} of {line_count} is cut: it is too long. Use the shell for the rest.]"
                return f"{visible_text}\n{note}"
            lines.pop()
        lines = lines[: self.limit] if self.limit > 0 else lines
        last_line = first_line + len(lines) - 1
        continuation_note = (
            f"\n[Lines {first_line}-{last_line} of {line_count}. Go on with offset {last_line + 1}.]"
            if last_line < line_count
            else ""
        )
        return ("\n".join(lines) + continuation_note) or "(empty line)"

    async def _read_pruned_output(self, session: WorkerSession) -> str:
        """Return the pruned output that `path` refers to, from the event log."""
        events = await session.recorder.journal.list_events(ToolCompleted, JobEnded, since=ContextStarted)
        for output_id, event in enumerate(events, session.context.outputs.id_offset + 1):
            if self.path == f"{OUTPUT_REFERENCE_PREFIX}{output_id}" and isinstance(event, ToolCompleted | JobEnded):
                return event.text if isinstance(event, JobEnded) else event.result.text
        raise ToolError(f"There is no {self.path} in this context.")


class Edit(_FileChangeTool, frozen=True):
    """Replace old with new. old must match exactly, and once unless all is set."""

    old: str
    new: str
    all: bool = False

    def validate_call(self, context: WorkerContext) -> None:
        _FileChangeTool.validate_call(self, context)
        if not self.old:
            raise ToolError("old is empty. To make a file, use write.")
        if self.old == self.new:
            raise ToolError("old and new are the same.")

    async def run(self, session: WorkerSession) -> str:
        sandbox = await session.get_sandbox()
        content = await sandbox.read_file(self.path, max_bytes=_MAX_FILE_BYTES)
        new_content, line_number = await asyncio.to_thread(
            replace_text, content, self.old, self.new, replace_all=self.all
        )
        _reject_redaction_marker(content, new_content)
        await sandbox.write_file(self.path, new_content)
        return f"Edited at line {line_number}."


class Write(_FileChangeTool, frozen=True):
    """Create or overwrite a file."""

    content: str

    async def run(self, session: WorkerSession) -> str:
        sandbox = await session.get_sandbox()
        try:
            old_content = await sandbox.read_file(self.path, max_bytes=_MAX_FILE_BYTES)
        except FileAccessError:  # The file is new. If the path is unusable, `write_file` reports why.
            content = self.content.encode()
        else:
            content = await asyncio.to_thread(lambda: TextFile.from_bytes(old_content).overwrite(self.content))
            _reject_redaction_marker(old_content, content)
        await sandbox.write_file(self.path, content)
        return f"Wrote {format_count(len(content), 'byte')}."


def _reject_redaction_marker(old_content: bytes, new_content: bytes) -> None:
    """Raise `ToolError` if `new_content` writes back the marker that the model saw in place of a secret."""
    marker = REDACTED.encode()
    if new_content.count(marker) > old_content.count(marker) and redact_bytes(old_content) != old_content:
        raise ToolError(
            f"Nothing was written: {REDACTED} stands for a value in this file that is hidden from you. "
            "Use edit on text that does not include it."
        )


def _find_line_offset(content: bytes, line_number: int) -> int:
    """Return the byte offset in `content` of `line_number`, which counts from 1."""
    offset = 0
    for _ in range(line_number - 1):
        offset = content.index(b"\n", offset) + 1
    return offset
