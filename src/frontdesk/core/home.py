"""The layout of the home directory, which stores a desk's state."""

import os
from pathlib import Path

from msgspec import Struct
from platformdirs import user_data_path


class Home(Struct, frozen=True):
    """The paths of the files and directories under the home directory `root`."""

    root: Path

    @classmethod
    def from_environment(cls) -> Home:
        """Return the home at `FRONTDESK_HOME`, or in the platform's user data directory if that is not set."""
        return cls(Path(os.environ.get("FRONTDESK_HOME") or user_data_path("frontdesk")).expanduser().resolve())

    @property
    def settings_file(self) -> Path:
        return self.root / "frontdesk.toml"

    @property
    def settings_history_directory(self) -> Path:
        return self.root / "settings-history"

    @property
    def secrets_directory(self) -> Path:
        return self.root / "secrets"

    @property
    def database_file(self) -> Path:
        return self.root / "frontdesk.db"

    @property
    def mirrors_directory(self) -> Path:
        return self.root / "mirrors"

    @property
    def setups_directory(self) -> Path:
        return self.root / "setups"

    @property
    def workspaces_directory(self) -> Path:
        return self.root / "workspaces"

    @property
    def locks_directory(self) -> Path:
        return self.root / "locks"

    def get_workspace_directory(self, ticket_id: int) -> Path:
        return self.workspaces_directory / str(ticket_id)
