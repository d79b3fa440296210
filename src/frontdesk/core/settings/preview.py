"""Settings of a repository's web app, of which screenshots are taken."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from frontdesk.core.base_model import StrictModel

MAX_PAGE_COUNT = 10
MIN_VIEWPORT_PIXELS, MAX_VIEWPORT_PIXELS = 240, 1920


def validate_page_path(path: str) -> str:
    """Return `path`. Raise `ValueError` unless it can follow the host and port in a URL."""
    if not (path.startswith("/") and path.isprintable() and len(path) <= 2000):
        raise ValueError("must be a URL path of at most 2,000 characters, such as / or /cart?item=1")
    return path


def _validate_page_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 60):
        raise ValueError("must be a name of 1 to 60 printable characters")
    return name


_PageName = Annotated[str, AfterValidator(_validate_page_name)]
_PagePath = Annotated[str, AfterValidator(validate_page_path)]
_ViewportSize = Annotated[int, Field(ge=MIN_VIEWPORT_PIXELS, le=MAX_VIEWPORT_PIXELS)]


class PreviewSettings(StrictModel):
    """How to start a web app, and which of its pages to capture."""

    command: Annotated[str, Field(pattern=r"\S")]
    """Builds the app if necessary, and serves it over HTTP. It gets `port` in the variable `PORT`."""
    port: Annotated[int, Field(ge=1, le=65_535)]
    """The port on which the app listens inside the sandbox."""
    pages: Annotated[dict[_PageName, _PagePath], Field(max_length=MAX_PAGE_COUNT)] = Field(default={"home": "/"})
    """URL paths by name, at most 10. Each is captured on the base and on the commit."""
    width: _ViewportSize = 1280
    """The width of the viewport, in pixels."""
    height: _ViewportSize = 800
    """The height of the viewport, in pixels."""
    timeout: PositiveFloat = 120
    """Seconds to wait for the app to listen on `port`."""
    page_timeout: PositiveFloat = 60
    """Seconds to wait for one page to load and be captured."""
