"""Parsing of URLs that may contain credentials.

`urlsplit` ends the authority at the first `/`, `?` or `#`, so it reports the rest of a password that holds one of them
as the path. This module locates the credentials first, and percent-encodes them for `urlsplit`.
"""

import re
from collections.abc import Callable
from urllib.parse import SplitResult, quote, unquote, urlsplit

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,31}://")
# A URL in text ends at white space, at a quote, or at the separator before the next URL of a list such as GOPROXY.
_URL_IN_TEXT = re.compile(rf"{_SCHEME.pattern}(?:(?![,|;'=(]{_SCHEME.pattern})[^\s\"<>`])+")
_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w-]+(?:\.[\w-]+)*"
_AUTHORITY_END = re.compile(r"[/?#]|\Z")
_AUTHORITY_WITHOUT_PASSWORD = re.compile(rf"(?:[^:]*@)?(?P<host>{_HOST})(?P<port>:\d{{1,5}})?")
_HOST_AFTER_AT_SIGN = re.compile(rf"@(?P<host>{_HOST})(?P<port>:\d{{1,5}}\b)?(?=(?P<path>/)?)")
_LITERAL_HOST = re.compile(r"\[.*\]|\d{1,3}(?:\.\d{1,3}){3}|localhost")
_DOMAIN_NAME = re.compile(r".+\.[A-Za-z]{2,}")


def is_local_repository(url: str) -> bool:
    """Return whether `url` is a local path, as opposed to a remote URL or `git@host:owner/name.git`."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]


def get_userinfo(url: str) -> str:
    """Return the `user:password` part of `url` as it is written, or "" if `url` has none."""
    scheme = _SCHEME.match(url)
    if not scheme or "@" not in url:
        return ""
    remainder = url[scheme.end() :]
    authority = _AUTHORITY_END.split(remainder, maxsplit=1)[0]
    candidates = list(_HOST_AFTER_AT_SIGN.finditer(remainder))
    standard = _AUTHORITY_WITHOUT_PASSWORD.fullmatch(authority)
    if standard or ":" not in authority:
        # `name:123/abc@example.com/` is either a host and a port, or a user and a password that starts with digits.
        is_ambiguous = standard and standard["port"] and not _LITERAL_HOST.fullmatch(standard["host"])
        requires_path = standard and _DOMAIN_NAME.fullmatch(standard["host"])
        candidates = [
            match
            for match in candidates
            if is_ambiguous
            and match.start() > len(authority)
            and _is_qualified_host(match)
            and not _starts_path_segment(match)
            and (match["path"] or match["port"] or not requires_path)
        ]
    if not candidates:
        return authority.rpartition("@")[0]
    end = max(reversed(candidates), key=_rank_host_candidate).start()
    return remainder[: max(end, authority.rfind("@"))]


def encode_credentials(url: str) -> str:
    """Return `url` with its user and password percent-encoded, so that every other parser reads it as this one does."""
    if not (userinfo := get_userinfo(url)):
        return url
    # Existing escapes are kept, so the function is idempotent.
    parts = (re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", part) for part in userinfo.split(":", 1))
    encoded = ":".join(quote(part, safe="%", errors="surrogateescape") for part in parts)
    return url.replace(f"://{userinfo}@", f"://{encoded}@", 1)


def parse_url(url: str) -> SplitResult:
    """Split `url` as `urlsplit` does, allowing any character in the password. Raise ValueError for an invalid host."""
    return urlsplit(encode_credentials(url))


def parse_credentials(url: str) -> tuple[str, str] | None:
    """Return the decoded user and password of `url`, or None if it has no credentials."""
    user, _, password = get_userinfo(url).partition(":")
    return (unquote(user), unquote(password)) if user or password else None


def strip_credentials(url: str) -> str:
    """Return `url` without its password. An HTTP URL also loses its user, which may be a token."""
    if not (userinfo := get_userinfo(url)):
        return url
    is_http = url.partition("://")[0].lower().endswith(("http", "https"))
    user = "" if is_http else userinfo.partition(":")[0]
    return url.replace(f"://{userinfo}@", f"://{user}@" if user else "://", 1)


def find_urls(text: str) -> list[str]:
    """Return the URLs in `text`, in order."""
    return _select_url_pattern(text).findall(text) if "://" in text else []


def replace_urls(text: str, transform: Callable[[str], str]) -> str:
    """Return `text` with `transform` applied to each of its URLs."""
    return _select_url_pattern(text).sub(lambda match: transform(match[0]), text) if "://" in text else text


def _select_url_pattern(text: str) -> re.Pattern[str]:
    # A text that is exactly one URL has no delimiters, so a quote in it belongs to the password.
    is_single_url = _SCHEME.match(text) and text.count("://") == 1 and len(text.split(maxsplit=1)) == 1
    return re.compile(r"\S+") if is_single_url else _URL_IN_TEXT


def _is_qualified_host(match: re.Match[str]) -> bool:
    return bool(match["port"] or _LITERAL_HOST.fullmatch(match["host"]) or _DOMAIN_NAME.fullmatch(match["host"]))


def _starts_path_segment(match: re.Match[str]) -> bool:
    return match.string[: match.start()].endswith("/")


def _rank_host_candidate(match: re.Match[str]) -> tuple[bool, ...]:
    """Rank an `@` as the end of the credentials, against one in a path such as `/@scope/name` or `/name.git@v1`."""
    is_qualified = _is_qualified_host(match)
    return is_qualified, is_qualified or not _starts_path_segment(match), is_qualified or bool(match["path"])
