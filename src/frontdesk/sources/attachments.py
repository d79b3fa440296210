"""Downloads a message's files within the limits that all Sources share."""

import mimetypes
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.triggers import Attachment
from frontdesk.utils.images import IMAGE_MEDIA_TYPES, detect_image_type
from frontdesk.utils.text import truncate_text

MAX_FILE_COUNT = 10
MAX_TOTAL_FILE_BYTES = 20 * 1024 * 1024


class NamedFile(Protocol):
    @property
    def name(self) -> str: ...


async def download_attachments[F: NamedFile](
    files: Sequence[F], download: Callable[[F, int], Awaitable[bytes]], notices: list[str]
) -> tuple[Attachment, ...]:
    """Call `download` with each of `files` and the remaining byte limit. Append each omission to `notices`."""
    unique_files = list(dict.fromkeys(files))
    if skipped_files := unique_files[MAX_FILE_COUNT:]:
        names = truncate_text(", ".join(file.name for file in skipped_files), 1_000)
        notices.append(f"Only {MAX_FILE_COUNT} of {len(unique_files)} attached files were fetched. Left out: {names}")
    attachments, remaining_bytes = [], MAX_TOTAL_FILE_BYTES
    for file in unique_files[:MAX_FILE_COUNT]:
        try:
            data = await download(file, remaining_bytes)
        except (TryLater, Refused) as error:
            notices.append(f"The attached file {file.name} could not be fetched: {error}")
        else:
            remaining_bytes -= len(data)
            attachments.append(build_attachment(file.name, data))
    return tuple(attachments)


def build_attachment(name: str, data: bytes) -> Attachment:
    """Return the file `name` with its media type. An image gets an extension if `name` has none."""
    if image_type := detect_image_type(data):
        return Attachment(name if "." in name else f"{name}.{image_type.removeprefix('image/')}", image_type, data)
    media_type = mimetypes.guess_type(name)[0]
    if media_type is None or media_type in IMAGE_MEDIA_TYPES:
        media_type = "application/octet-stream"
    return Attachment(name, media_type, data)
