"""A Source that submits recurring requests on cron schedules, authorized by the settings."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct
from pydantic import AfterValidator, Field, model_validator

from frontdesk.core.acts import Parcel, Receipt
from frontdesk.core.base_model import StrictModel
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Source, SourceContext
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.stages import ACTIVE_STAGES
from frontdesk.core.triggers import MAX_TEXT_BYTES, Person, Thread, Trigger
from frontdesk.sources.payloads import shaped

# Short, because the monotonic clock behind `asyncio.sleep` stops while the machine is suspended.
POLL_INTERVAL_SECONDS = 5
_MAX_CLOCK_SKEW_SECONDS = 60


def _validate_cron_expression(expression: str) -> str:
    if len(expression.split()) != 5:
        raise ValueError(
            f"the cron expression {expression!r} must have five fields: minute, hour, day of month, month, day of week"
        )
    try:
        CronSim(expression, datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"the cron expression {expression!r} is invalid: {error}") from None
    return expression


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"there is no time zone {name!r}; write one such as Europe/Berlin") from None
    return name


CronExpression = Annotated[str, AfterValidator(_validate_cron_expression)]
TimeZoneName = Annotated[str, AfterValidator(_validate_time_zone)]


def compute_next_run_time(cron: str, zone: str, after: float) -> float:
    """Return the first timestamp later than `after` that matches `cron` in `zone`, or infinity if none does."""
    run_times = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone)))
    # In the hour that repeats when clocks go back, the next local time may lie in the past.
    return next((run_time.timestamp() for run_time in run_times if run_time.timestamp() > after), float("inf"))


class ScheduledJob(StrictModel):
    cron: CronExpression
    """When it runs: minute, hour, day of month, month, day of week."""
    text: Annotated[str, Field(min_length=1, max_length=MAX_TEXT_BYTES)]
    """The text of the recurring request."""
    repo: str | None = None
    """Default: the Source's `repo`."""
    timezone: TimeZoneName | None = None
    """Default: the Source's `timezone`."""


class ScheduleSettings(SourceSettings):
    timezone: TimeZoneName = "UTC"
    """The time zone of the cron expressions."""
    jobs: dict[str, ScheduledJob] = Field(default_factory=dict)
    report_to: Annotated[str, Field(pattern=r"^[^:]+:.+$")] | None = None
    """Where the jobs' replies and the digest go, as SOURCE:CHAT."""
    digest: CronExpression | None = None
    """When to send a summary of finished Tickets, waiting Tickets and costs, as a cron expression."""

    @model_validator(mode="after")
    def _validate_digest_target(self) -> Self:
        if self.digest and not self.report_to:
            raise ValueError('digest requires report_to, such as report_to = "team:C0123456789"')
        return self

    @property
    def report_thread(self) -> Thread | None:
        return Thread(*self.report_to.split(":", 1)) if self.report_to else None


class ScheduledRun(Struct):
    """The payload of a schedule Trigger: the job name and its scheduled timestamp."""

    job: str
    at: int


class ScheduleSource(Source[ScheduleSettings]):
    """The Source of type "schedule"."""

    Settings = ScheduleSettings
    cursor_key_pattern = ".+"

    def __init__(self, name: str, settings: ScheduleSettings, desk: SourceContext) -> None:
        super().__init__(name, settings, desk)
        self._next_run_times: dict[str, float] = {}
        """Cached by job name, so that the store is not read before a job is due."""
        self._polled_at = 0.0

    def translate(self, payload: Any, event: str | None = None) -> Sequence[Trigger]:
        run = shaped(payload, ScheduledRun)
        job = self.settings.jobs.get(run.job)
        if job is None:
            raise UsageError(f"There is no job {run.job!r}{format_suggestion(run.job, self.settings.jobs)}.")
        trigger = Trigger(
            thread=Thread(self.name, run.job),
            event_id=f"{run.job}@{run.at}",
            sender=Person("schedule"),
            text=job.text,
            addressed=True,
            kind="schedule",
            repo=job.repo or self.settings.repo,
        )
        return [trigger]

    async def listen(self) -> None:
        while self.settings.jobs:
            await self.submit_due_jobs(time.time())
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def submit_due_jobs(self, now: float) -> None:
        """Submit each job that is due at `now` and has no active Ticket. Several missed runs become one."""
        if now < self._polled_at:
            self._next_run_times.clear()
        self._polled_at = now
        candidates = [name for name in self.settings.jobs if self._next_run_times.get(name, now) <= now]
        last_runs = {name: await self.desk.facts.get(self._build_last_run_key(name)) for name in candidates}
        # A last run in the future means that the clock stepped back. Intake discards the runs that then repeat.
        last_runs |= {
            name: None for name, last_run in last_runs.items() if float(last_run or 0) > now + _MAX_CLOCK_SKEW_SECONDS
        }
        self._next_run_times |= {
            name: self._compute_next_run_time(name, float(last_run)) for name, last_run in last_runs.items() if last_run
        }
        new_jobs = [name for name, last_run in last_runs.items() if last_run is None]
        if due := [name for name in candidates if last_runs[name] and self._next_run_times[name] <= now]:
            running = {ticket.thread for ticket in await self.desk.tickets() if ticket.stage in ACTIVE_STAGES}
            due = [name for name in due if Thread(self.name, name) not in running]
            # The event id holds the first missed run time, so a crash before the next write creates no duplicate.
            runs = ({"job": name, "at": int(self._next_run_times[name])} for name in due)
            await self.desk.submit(*(trigger for run in runs for trigger in self.translate(run)))
        await asyncio.gather(
            *(self.desk.facts.put(self._build_last_run_key(name), str(now)) for name in (*new_jobs, *due))
        )

    async def deliver(self, parcel: Parcel) -> Receipt:
        """Do nothing: a schedule has no recipient, and the desk forwards replies to `report_to`."""
        return Receipt()

    async def check(self) -> Sequence[Finding]:
        findings = []
        for name in self.settings.jobs:
            zone = self._get_time_zone(name)
            due = datetime.fromtimestamp(self._compute_next_run_time(name, time.time()), ZoneInfo(zone))
            findings.append(Finding(f"Source {self.name}", True, f"{name} runs next at {due:%Y-%m-%d %H:%M} {zone}"))
        return findings

    def _get_time_zone(self, job: str) -> str:
        return self.settings.jobs[job].timezone or self.settings.timezone

    def _compute_next_run_time(self, job: str, after: float) -> float:
        return compute_next_run_time(self.settings.jobs[job].cron, self._get_time_zone(job), after)

    def _build_last_run_key(self, job: str) -> str:
        """Return the storage key of the last run time of `job`. Changing its schedule resets that time."""
        return f"{job} {self.settings.jobs[job].cron} {self._get_time_zone(job)}"
