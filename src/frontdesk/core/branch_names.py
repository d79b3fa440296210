"""Formats the name of a Ticket's branch."""

import re
import textwrap
import unicodedata

from frontdesk.utils.redaction import redact
lazy from frontdesk.core.settings.repos import RepoSettings

_MAX_SLUG_LENGTH = 40


def build_branch_name(repo: RepoSettings, ticket_id: int, title: str) -> str:
    """Return the branch name of a Ticket, from the `branch` template of `repo`."""
    return repo.branch.format(ticket=ticket_id, slug=_slugify_title(title))


def _slugify_title(title: str) -> str:
    ascii_title = unicodedata.normalize("NFKD", redact(title)[:400]).encode("ascii", "ignore").decode().lower()
    spaced_slug = " ".join(word[:_MAX_SLUG_LENGTH] for word in re.findall(r"[a-z0-9]+", ascii_title))
    return textwrap.shorten(spaced_slug, _MAX_SLUG_LENGTH, placeholder="").replace(" ", "-") or "change"
