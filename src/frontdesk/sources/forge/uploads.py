"""Finds the uploaded files that a post links, and downloads them from the forge's own hosts."""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urljoin, urlsplit

lazy from aiohttp import ClientResponse

from frontdesk.core.acts import Refused
from frontdesk.sources.http import SourceHttpClient, read_attachment

UUID_PATTERN = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
FILENAME_PATTERN = r"(?!(?:\.|%2e)+$)(?:(?!%2f|%5c)[^/\\?#])+"
"""One path segment that cannot traverse to another endpoint. It requires `re.IGNORECASE`."""
_LINK_PATTERN = re.compile(r"(?:\[([^\[\]\n]{1,200})\]\(<?)?([^\s<>()\[\]\"'`]+)")
_MAX_REDIRECTS = 3
# Ten downloads must finish within the Engine's timeout for enrichment.
_DOWNLOAD_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Upload:
    """A file that was uploaded to a forge. Uploads with the same `url` are equal."""

    url: str
    name: str = field(compare=False)


def find_uploads(texts: Iterable[str], resolve_url: Callable[[str], str | None]) -> list[Upload]:
    """Return the uploads that `texts` link. `resolve_url` maps a link to its download URL, or to None."""
    uploads = []
    for text in texts:
        for label, link in _LINK_PATTERN.findall(text):
            if url := resolve_url(link.rstrip(".,;:!?")):
                name = url.partition("?")[0].rpartition("/")[2]
                # The id stays in the name, so that the Worker can match the file to its link.
                uploads.append(Upload(url, f"{name[:8]}-{label}" if label and "." not in name else name))
    return uploads


async def download_upload(
    url: str, max_bytes: int, *, forge_url: str, token: str, storage_origins: Iterable[str]
) -> bytes:
    """Return the content at `url`, following redirects only to `forge_url` and the globs in `storage_origins`.

    Only the origin of `forge_url` receives `token`, and only until a redirect has left it.

    Raises:
        Refused: The file is unavailable, is on another host, or exceeds `max_bytes`.
        TryLater: The connection failed.
    """
    http = SourceHttpClient("The file's host", timeout_seconds=_DOWNLOAD_TIMEOUT_SECONDS)
    headers = {"User-Agent": "frontdesk", "Authorization": f"Bearer {token}"}
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DOWNLOAD_TIMEOUT_SECONDS):
                for _ in range(_MAX_REDIRECTS + 1):
                    if (origin := _get_origin(url)) != _get_origin(forge_url):
                        headers.pop("Authorization", None)
                        if not any(fnmatchcase(origin, pattern) for pattern in storage_origins):
                            raise Refused(f"it is stored at {origin}, which is not a host of the forge")
                    async with http.request("GET", url, headers=headers, allow_redirects=False) as response:
                        if response.status not in (301, 302, 303, 307, 308):
                            return await _read_file(response, max_bytes)
                        url = urljoin(url, response.headers.get("Location", ""))
                raise Refused(f"it was redirected more than {_MAX_REDIRECTS} times")
        raise Refused(f"the download timed out after {_DOWNLOAD_TIMEOUT_SECONDS} s")
    except ValueError:
        raise Refused("it was redirected to an invalid URL") from None
    finally:
        await http.close()


def _get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`. Raise `ValueError` if its authority has anything else."""
    parts = urlsplit(url)
    if not re.fullmatch(r"[\w.:\[\]-]+", parts.netloc):
        raise ValueError(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


async def _read_file(response: ClientResponse, max_bytes: int) -> bytes:
    if response.status != 200:
        raise Refused(f"the forge responded with status {response.status}")
    if response.content_type == "text/html" and "Content-Disposition" not in response.headers:
        raise Refused("the forge responded with a sign-in page")
    return await read_attachment(response, max_bytes)
