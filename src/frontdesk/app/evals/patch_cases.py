"""The cases of a Verifier evaluation: patches with a request and an optional label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from frontdesk.app.evals.cases import read_cases
from frontdesk.app.evals.past_fixes import NonBlankText
from frontdesk.core.base_model import StrictModel
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.settings.variables import EnvVarName, EnvVarValue

PatchLabel = Literal["right", "wrong"]


class PatchCase(StrictModel):
    """A patch to verify."""

    id: str = ""
    """Default: the line number."""
    repo: NonBlankText
    """A name in the settings, a directory or a git URL."""
    base: Annotated[str, Field(pattern=r"^\w[\w./-]*$")]
    """The full commit id, branch or tag that `patch` applies to."""
    request: NonBlankText
    patch: NonBlankText
    """The path of a file in the format of `git diff`."""
    check: NonBlankText | None = None
    env: dict[EnvVarName, EnvVarValue] = Field(default_factory=dict)
    label: Annotated[
        PatchLabel | None, BeforeValidator(lambda label: label.lower() if isinstance(label, str) else label)
    ] = None


def read_patch_cases(file: Path, case_ids: Sequence[str] = ()) -> list[PatchCase]:
    """Return the cases in `file` that have one of `case_ids` (default: all), with paths resolved against `file`.

    Raises `UsageError` if a case is invalid, an id is repeated or unknown, or a selected patch file is missing.
    """
    cases_by_id: dict[str, PatchCase] = {}
    for line_number, case in read_cases(file, PatchCase).items():
        case_id = case.id or str(line_number)
        if case_id in cases_by_id:
            raise UsageError(f"{file}, line {line_number}: the id {case_id!r} is already in use.")
        cases_by_id[case_id] = case.model_copy(update={"id": case_id})
    for case_id in case_ids:
        if case_id not in cases_by_id:
            raise UsageError(f"{file} has no case with the id {case_id!r}{format_suggestion(case_id, cases_by_id)}.")
    return [_resolve_paths(cases_by_id[case_id], file) for case_id in dict.fromkeys(case_ids or cases_by_id)]


def _resolve_paths(case: PatchCase, file: Path) -> PatchCase:
    directory = file.absolute().parent
    patch_file, repo_directory = directory / Path(case.patch).expanduser(), directory / Path(case.repo).expanduser()
    if "\n" in case.patch or not patch_file.is_file():
        raise UsageError(f"{file}, case {case.id}: `patch` must be the path of a file, not {case.patch[:200]!r}.")
    repo = str(repo_directory.resolve()) if repo_directory.is_dir() else case.repo
    return case.model_copy(update={"patch": str(patch_file), "repo": repo})
