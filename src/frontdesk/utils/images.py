"""Detects the image formats that model providers accept."""

import re

_SIGNATURE_BY_MEDIA_TYPE = frozendict(
    {
        "image/png": rb"\x89PNG",
        "image/jpeg": rb"\xff\xd8\xff",
        "image/gif": rb"GIF8[79]a",
        "image/webp": rb"(?s)RIFF.{4}WEBP",
    }
)
IMAGE_MEDIA_TYPES = tuple(_SIGNATURE_BY_MEDIA_TYPE)


def detect_image_type(content: bytes) -> str | None:
    """Return the media type of `content`, or None if it is none of `IMAGE_MEDIA_TYPES`.

    A file's name is not reliable, and a provider rejects an image whose media type is wrong.
    """
    return next((name for name, signature in _SIGNATURE_BY_MEDIA_TYPE.items() if re.match(signature, content)), None)
