"""The commands that the setup agent proposes for a repository, and the program's assessment of such commands."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
lazy import tomlkit

PROPOSAL_KEYS = ("setup", "check", "lint", "junit", "services")
"""The repository settings that the setup agent may propose."""
SETUP_AGENT_ORIGIN = "the setup agent"

type SetupAgentMode = Literal["auto", "off", "force"]
"""`off` also ignores the remembered commands. `force` runs the agent although it ran recently."""
type ProposedSettings = Mapping[str, Any]
"""Values for some of `PROPOSAL_KEYS`, as they are written in `.frontdesk.toml`."""


class Assessment(Struct, frozen=True):
    """Whether a set of commands can verify changes to a repository, as observed on its base commit."""

    problem: str = ""
    """A sentence that says why they cannot. Empty if they can."""
    output: str = ""
    """An excerpt of the output that shows `problem`."""
    needs_agent: bool = False
    """Whether other commands may solve `problem`."""
    failed_step: Literal["setup", "sandbox", "check"] = "check"
    """`sandbox` means that a service or the sandbox itself did not start."""
    passed_count: int = 0
    summary: str = ""
    """The results of the checks, for users."""


def format_settings_file(settings: ProposedSettings) -> str:
    """Return `settings` as the content of a `.frontdesk.toml`."""
    document = tomlkit.document()
    for key in PROPOSAL_KEYS:
        if key == "services" and settings.get(key):
            services = tomlkit.array()
            services.extend(settings[key])
            document[key] = services
        elif key != "services" and key in settings:
            document[key] = settings[key]
    return tomlkit.dumps(document)
