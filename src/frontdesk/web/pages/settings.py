"""The pages of the settings, their history and the guided setup. Their forms call `api.settings`."""

import asyncio
from contextlib import suppress
from typing import Literal, get_args

from fastapi import APIRouter, Request, Response

from frontdesk.app.service.desk import Desk
from frontdesk.app.settings import first_run, forms, writer
from frontdesk.app.views.dashboard import load_stale_ticket_ids
from frontdesk.core.errors import UsageError
from frontdesk.core.settings.models import ReasoningEffort
from frontdesk.core.stored_secrets import get_variable, is_stored_secret
from frontdesk.web.api.settings import DoctorDependency
from frontdesk.web.auth import SIGN_IN_DEPENDENCIES, AdminDependency, DeskDependency
from frontdesk.web.pages.desk import list_repository_names
from frontdesk.web.parameters import BeforeIdQuery, TextQuery
from frontdesk.web.rendering import render_template

routes = APIRouter(include_in_schema=False, dependencies=SIGN_IN_DEPENDENCIES)
_HISTORY_PAGE_SIZE = 25


@routes.get("/settings")
async def show_settings(request: Request, desk: DeskDependency) -> Response:
    """Render the forms that have no named entries. They are disabled without an admin token."""
    return await render_template(
        request,
        "settings.html",
        forms=[forms.build_general_form(desk.runtime.settings, section) for section in forms.GENERAL_SECTIONS],
        settings_path=str(desk.runtime.live_settings.path),
        models=await _list_model_names(desk),
        efforts=get_args(ReasoningEffort),
    )


@routes.get("/settings/history")
async def show_history(
    request: Request, desk: DeskDependency, _: AdminDependency, before: BeforeIdQuery = None
) -> Response:
    """Render one page of the changes of the settings."""
    changes = await asyncio.to_thread(writer.list_settings_changes, desk.runtime, before, _HISTORY_PAGE_SIZE + 1)
    return await render_template(
        request,
        "settings_history.html",
        changes=changes[:_HISTORY_PAGE_SIZE],
        has_more=len(changes) > _HISTORY_PAGE_SIZE,
    )


@routes.get("/settings/{section}")
async def show_entries(
    request: Request,
    desk: DeskDependency,
    _: AdminDependency,
    section: Literal["providers", "models", "repos", "sources"],
    add: TextQuery = "",
) -> Response:
    """Render the entries of `section`, and the form for a new one. `add` is the type of a new Source."""
    settings = desk.runtime.settings

    def build_context() -> dict[str, object]:
        has_schedule = section == "sources" and any(source.type == "schedule" for source in settings.sources.values())
        return {
            "entries": forms.list_entry_forms(settings, section),
            "blank_form": forms.build_blank_form(section, source_type=add) if add or section != "sources" else None,
            "jobs": forms.list_entry_forms(settings, "jobs") if has_schedule else [],
            "blank_job_form": forms.build_blank_form("jobs") if has_schedule else None,
            "source_types": forms.list_addable_source_types() if section == "sources" else [],
        }

    return await render_template(
        request,
        "settings_entries.html",
        status_code=200,
        section=section,
        suggested_names=await _list_model_names(desk) if section == "models" else first_run.list_presets(),
        is_stored_secret=is_stored_secret,
        **await asyncio.to_thread(build_context),
    )


@routes.get("/setup")
async def show_setup(request: Request, desk: DeskDependency, _: AdminDependency, doctor: DoctorDependency) -> Response:
    """Render the steps from an empty home to a first Ticket."""
    settings = desk.runtime.settings
    progress = await asyncio.to_thread(first_run.load_setup_progress, desk.runtime)
    repo_forms = forms.list_entry_forms(settings, "repos")
    presets = first_run.list_presets()
    return await render_template(
        request,
        "setup.html",
        progress=progress,
        presets=presets,
        providers=list(dict.fromkeys([*presets, *settings.providers, first_run.CUSTOM_PROVIDER_NAME])),
        base_urls={name: provider.base_url for name, provider in settings.providers.items()},
        set_variables={preset.key_env for preset in presets.values() if get_variable(preset.key_env)},
        repo_form=repo_forms[0] if repo_forms else forms.build_blank_form("repos"),
        configured_repos=list(settings.repos),
        repos=list_repository_names(desk),
        doctor=doctor,
        stale_ids=await load_stale_ticket_ids(desk.runtime, [progress.ticket] if progress.ticket else []),
    )


async def _list_model_names(desk: Desk) -> list[str]:
    with suppress(UsageError):  # Suggestions are optional, and the page must open to fix an invalid Route.
        return await asyncio.to_thread(lambda: list(desk.runtime.models.get_catalog().get_models()))
    return []
