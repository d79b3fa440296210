"""The reasons why a submitted settings form is not saved."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from frontdesk.core.errors import UsageError


@dataclass(frozen=True)
class FieldError:
    """An error in the field `field`, or in the whole form if it is empty. `index` is the position in a list."""

    field: str
    message: str
    index: int | None = None

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class FormValidationError(UsageError):
    """A submitted form has invalid values."""

    def __init__(self, *errors: FieldError) -> None:
        super().__init__("; ".join(map(str, errors)))
        self.errors = errors


class EditConflictError(FormValidationError):
    """Someone else changed the same settings. `current_values` has their values, by field."""

    def __init__(self, errors: Sequence[FieldError], current_values: dict[str, Any]) -> None:
        super().__init__(*errors)
        self.current_values = current_values


class ConfirmationRequiredError(UsageError):
    """A valid change has consequences that its author must confirm by sending `confirmation`."""

    def __init__(self, warnings: Sequence[str]) -> None:
        super().__init__(f"Nothing was saved. Confirm this first: {' '.join(warnings)}")
        self.warnings = list(warnings)
        # A confirmation is valid only for the consequences that were shown.
        self.confirmation = hashlib.sha256("\n".join(warnings).encode(errors="replace")).hexdigest()[:16]
