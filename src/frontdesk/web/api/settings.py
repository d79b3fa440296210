"""The API routes that read and change the settings, and those of the guided setup. All need an admin token."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request

from frontdesk.app.admin.doctor_run import BackgroundDoctor
from frontdesk.app.settings import allowlist, editing, first_run, forms, writer
from frontdesk.app.settings.forms import EntrySection, GeneralSection
from frontdesk.app.settings.history import SettingsAuthor
from frontdesk.web.api import settings_schemas as schemas
from frontdesk.web.auth import AdminDependency, DeskDependency, require_admin
from frontdesk.web.parameters import BeforeIdQuery, IdPathParameter, LimitQuery, TextQuery

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Nothing was saved; `error` gives the reason", "model": schemas.SettingsProblem}
}
routes = APIRouter(prefix="/api", dependencies=[Depends(require_admin)], responses=_ERROR_RESPONSES, tags=["Settings"])


async def _get_author(request: Request, admin: AdminDependency) -> SettingsAuthor:
    has_bearer_token = request.headers.get("authorization", "").lower().startswith("bearer")
    return SettingsAuthor(admin.name, "api" if has_bearer_token else "dashboard")


async def _get_doctor(request: Request) -> BackgroundDoctor:
    doctor: BackgroundDoctor = request.app.state.doctor
    return doctor


AuthorDependency = Annotated[SettingsAuthor, Depends(_get_author)]
DoctorDependency = Annotated[BackgroundDoctor, Depends(_get_doctor)]


@routes.get("/settings", operation_id="list_settings")
async def list_settings(desk: DeskDependency) -> list[schemas.SettingsTable]:
    """List every section and entry with the values of its fields. A secret appears only as its variable's name."""
    settings = desk.runtime.settings
    general_forms = [forms.build_general_form(settings, section) for section in forms.GENERAL_SECTIONS]
    entry_forms = [form for section in forms.ENTRY_SECTIONS for form in forms.list_entry_forms(settings, section)]
    return [schemas.SettingsTable.from_form(form) for form in (*general_forms, *entry_forms)]


@routes.get("/settings-history", operation_id="list_settings_changes")
async def list_settings_changes(
    desk: DeskDependency, before: BeforeIdQuery = None, limit: LimitQuery = 100
) -> list[schemas.SettingsVersion]:
    """List the changes of the settings, newest first, including those by commands and edits of the file."""
    changes = await asyncio.to_thread(writer.list_settings_changes, desk.runtime, before, limit)
    return [schemas.SettingsVersion.from_change(change) for change in changes]


@routes.patch("/settings/{section}", operation_id="update_settings")
async def update_settings(
    desk: DeskDependency, author: AuthorDependency, section: GeneralSection, body: schemas.SettingsUpdate
) -> dict[str, str]:
    """Change the role pools, routing, budgets or admission."""
    await editing.save_edit(
        desk.runtime, author, f"Changed {section}", lambda edit: edit.update_general(section, body.form), body.confirm
    )
    return {}


@routes.post("/settings/{section}", operation_id="add_settings_entry")
async def add_settings_entry(
    desk: DeskDependency, author: AuthorDependency, section: EntrySection, body: schemas.NewSettingsEntry
) -> dict[str, str]:
    """Add a provider, a model's prices, a repository, a Source or a schedule's job."""
    name = body.name.strip()
    if section == "repos" and not name:
        name = first_run.suggest_repository_name(str(body.values.get("url") or ""))
    await editing.save_edit(
        desk.runtime,
        author,
        f"Added {section}.{name}",
        lambda edit: edit.add_entry(section, name, body.type, body.form),
        body.confirm,
    )
    return {"name": name}


@routes.patch("/settings/{section}/{name:path}", operation_id="update_settings_entry")
async def update_settings_entry(
    desk: DeskDependency, author: AuthorDependency, section: EntrySection, name: str, body: schemas.SettingsUpdate
) -> dict[str, str]:
    """Change an entry."""
    summary = f"Changed {section}.{name}"
    await editing.save_edit(
        desk.runtime, author, summary, lambda edit: edit.update_entry(section, name, body.form), body.confirm
    )
    return {}


@routes.delete("/settings/{section}/{name:path}", operation_id="remove_settings_entry")
async def remove_settings_entry(
    desk: DeskDependency,
    author: AuthorDependency,
    section: EntrySection,
    name: str,
    version: TextQuery = "",
    confirm: TextQuery = "",
) -> dict[str, str]:
    """Remove an entry that no other setting uses. With `version`, only if the entry is still at that version."""
    summary = f"Removed {section}.{name}"
    await editing.save_edit(
        desk.runtime, author, summary, lambda edit: edit.remove_entry(section, name, version or None), confirm
    )
    return {}


@routes.post("/triggers/{number}/allow", operation_id="allow_sender")
async def allow_sender(
    desk: DeskDependency, author: AuthorDependency, trigger_id: IdPathParameter, body: schemas.Allowance | None = None
) -> dict[str, str]:
    """Add the sender of a Trigger to the `allow` list of its Source or chat."""
    await allowlist.allow_trigger_sender(desk, author, trigger_id, should_admit=bool(body and body.accept))
    return {}


@routes.post("/setup/model", operation_id="select_model")
async def select_model(desk: DeskDependency, author: AuthorDependency, body: schemas.ModelSelection) -> dict[str, str]:
    """Configure a provider, and make its models the first Routes of `patch` and `escalate`."""
    runtime = desk.runtime
    choice = first_run.ModelChoice(body.provider, body.model, body.escalation_model, body.base_url, body.key)
    await editing.save_edit(
        runtime,
        author,
        f"Selected the model {choice.provider}/{choice.model}",
        lambda edit: first_run.apply_model_choice(edit, choice, body.version, runtime.models.plugins),
        body.confirm,
    )
    return {}


@routes.get("/doctor", operation_id="get_diagnostics")
async def get_diagnostics(doctor: DoctorDependency) -> schemas.Diagnostics:
    """Return the Findings so far of the latest run of `doctor`."""
    findings = msgspec.to_builtins(doctor.findings)
    return schemas.Diagnostics(repo=doctor.repo, step=doctor.step or None, stale=doctor.is_stale, findings=findings)


@routes.post("/doctor", status_code=202, operation_id="start_diagnostics")
async def start_diagnostics(doctor: DoctorDependency, body: schemas.DiagnosticsRequest | None = None) -> dict[str, str]:
    """Start `doctor`, which calls each model in use."""
    doctor.start(body.repo if body else None)
    return {}


@routes.post("/doctor/stop", operation_id="stop_diagnostics")
async def stop_diagnostics(doctor: DoctorDependency) -> dict[str, str]:
    """Stop the run of `doctor` that is in progress."""
    await doctor.stop()
    return {}
