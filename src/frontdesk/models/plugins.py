"""Models and job kinds that plugins add at run time."""

from dataclasses import dataclass, field
from importlib.metadata import entry_points

import msgspec

from frontdesk.core.errors import UsageError
from frontdesk.core.routes import Route
from frontdesk.models.catalog_entries import ModelEntry
from frontdesk.models.scoring import JobKind
from frontdesk.utils.lazy_imports import load_entry_point

ENTRY_POINT_GROUP = "frontdesk.models"


@dataclass
class ModelPlugins:
    """The registry of the models and job kinds that plugins have added."""

    models: dict[str, ModelEntry] = field(default_factory=dict)
    kinds: dict[str, JobKind] = field(default_factory=dict)

    @classmethod
    def from_entry_points(cls) -> ModelPlugins:
        """Create a registry and pass it to each entry point of the group `frontdesk.models`."""
        plugins = cls()
        for entry_point in entry_points(group=ENTRY_POINT_GROUP):
            try:
                load_entry_point(entry_point)(plugins)
            except Exception as error:
                raise UsageError(f"The plug-in {entry_point.name} failed: {error}") from error
        return plugins

    def add_model(self, name: str, **fields: object) -> None:
        """Add the model `name` ("provider/model"). `fields` are those of a `[models]` entry in the settings."""
        try:
            self.models[Route.parse(name).name] = msgspec.convert(fields, ModelEntry)
        except ValueError as error:
            raise UsageError(f"Model {name!r}: {error}") from error

    def add_kind(self, name: str, weights: dict[str, float], needs: str | None = None) -> None:
        """Add the job kind `name`, scored by `weights`. `needs` is a tag that a model must have to qualify."""
        try:
            self.kinds[name.lower()] = JobKind(name.lower(), msgspec.convert(weights, dict[str, float]), needs)
        except ValueError as error:
            raise UsageError(f"Kind {name!r}: {error}") from error
