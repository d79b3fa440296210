"""The event that records the screenshots of a commit and its base."""

from typing import Literal

from msgspec import Struct

from frontdesk.core.events.base import Event

PageStatus = Literal["changed", "unchanged", "not compared"]


class PageScreenshot(Struct, frozen=True, kw_only=True):
    """One page of one revision."""

    image: str = ""
    """The SHA-256 of the stored PNG. Empty if the page could not be captured."""
    width: int = 0
    height: int = 0
    is_cropped: bool = False
    """The page continues below the image."""
    errors: tuple[str, ...] = ()
    output: str = ""
    """The app's output, if the page has errors."""


class PageComparison(Struct, frozen=True):
    """The page `name` at `path`, on the base and on the commit."""

    name: str
    path: str
    before: PageScreenshot
    after: PageScreenshot

    @property
    def status(self) -> PageStatus:
        if not (self.before.image and self.after.image):
            return "not compared"
        return "unchanged" if self.before.image == self.after.image else "changed"


class PreviewFailure(Struct, frozen=True):
    """Why the app or the browser did not start, and its output."""

    message: str
    output: str = ""


class PagesCaptured(Event, frozen=True):
    """The program took screenshots of `base` and `commit`. They are no part of the Proof."""

    KIND = "PagesCaptured"

    base: str
    commit: str
    pages: tuple[PageComparison, ...]
    base_failure: PreviewFailure | None = None
    commit_failure: PreviewFailure | None = None
    settings_digest: str = ""

    @property
    def has_errors(self) -> bool:
        has_page_errors = any(page.before.errors or page.after.errors for page in self.pages)
        return bool(self.base_failure or self.commit_failure or has_page_errors)

    def list_failures(self) -> list[tuple[str, PreviewFailure]]:
        """Return each failure, after a phrase that names the revisions that have it."""
        if self.base_failure and self.base_failure == self.commit_failure:
            return [("On the base and the commit", self.base_failure)]
        failures = (("On the base", self.base_failure), ("On the commit", self.commit_failure))
        return [(label, failure) for label, failure in failures if failure]
