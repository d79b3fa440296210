"""The schedule Source."""

from datetime import datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core.errors import StoreUnavailableError, UsageError
from frontdesk.core.stages import Stage
from frontdesk.core.triggers import Thread
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.sources.schedule import ScheduleSettings, ScheduleSource, compute_next_run_time
from frontdesk.testing.contract import RecordingDesk, SourceContract


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


class ScheduleHarness:
    def __init__(self):
        self.desk = RecordingDesk()
        self.event(0, "Update the dependencies.")

    def event(self, number, text):
        jobs = {"deps": {"cron": "0 3 * * *", "text": text}}
        settings = ScheduleSettings(type="schedule", timezone="Asia/Shanghai", repo="shop", jobs=jobs)
        self.source = ScheduleSource("nightly", settings, self.desk)
        return {"job": "deps", "at": number}, None

    async def count_triggers_after(self, *times):
        for time in times:
            await self.source.submit_due_jobs(parse_timestamp(time))
        return len(self.desk.triggers)


@pytest.fixture
def harness():
    return ScheduleHarness()


@pytest.fixture
def rig(harness):
    """The harness, under the fixture name that the contract suites require."""
    return harness


class TestSchedule(SourceContract):
    pass


async def test_job_fires_on_schedule_in_its_time_zone(harness):
    assert await harness.count_triggers_after("2026-03-01T12:00+08:00", "2026-03-02T02:59+08:00") == 0
    assert await harness.count_triggers_after("2026-03-02T03:00+08:00", "2026-03-02T03:01+08:00") == 1
    assert (harness.desk.triggers[0].kind, harness.desk.triggers[0].repo) == ("schedule", "shop")


async def test_job_fires_once_when_several_runs_were_missed(harness):
    assert await harness.count_triggers_after("2026-03-01T12:00Z", "2026-03-09T12:00Z", "2026-03-09T12:01Z") == 1


async def test_jobs_are_batched_and_do_not_read_store_until_due(harness, monkeypatch):
    jobs = {f"job{number}": {"cron": "0 3 * * *", "text": "Tidy up."} for number in range(50)}
    harness.source = ScheduleSource("nightly", ScheduleSettings(type="schedule", jobs=jobs), harness.desk)
    await harness.count_triggers_after("2026-03-01T12:00Z", "2026-03-01T12:01Z")
    owners = {"get": harness.desk.facts, "tickets": harness.desk, "submit": harness.desk}
    spies = {name: AsyncMock(wraps=getattr(owner, name)) for name, owner in owners.items()}
    for name, owner in owners.items():
        monkeypatch.setattr(owner, name, spies[name])
    assert await harness.count_triggers_after("2026-03-02T02:59Z") == spies["get"].await_count == 0
    assert await harness.count_triggers_after("2026-03-02T03:00Z") == 50
    assert spies["tickets"].await_count == spies["submit"].await_count == 1


async def test_job_is_delayed_when_previous_run_is_active(harness):
    ticket = SimpleNamespace(thread=Thread("nightly", "deps"), stage=Stage.WORKING)
    harness.desk.open_tickets.append(ticket)
    assert await harness.count_triggers_after("2026-03-01T12:00Z", "2026-03-03T12:00Z") == 0
    ticket.stage = Stage.IN_REVIEW
    assert await harness.count_triggers_after("2026-03-03T12:01Z", "2026-03-03T12:02Z") == 1


async def test_job_fires_exactly_once_when_crash_surrounds_submission(harness):
    await harness.count_triggers_after("2026-03-01T12:00Z")
    before = dict(harness.desk.facts.values)
    harness.desk.disk_full = True
    with pytest.raises(StoreUnavailableError):
        await harness.count_triggers_after("2026-03-02T12:00Z")
    harness.desk.disk_full = False
    assert await harness.count_triggers_after("2026-03-02T12:01Z") == 1
    harness.desk.facts.values = before
    assert await harness.count_triggers_after("2026-03-04T12:00Z") == 1


@given(st.sampled_from(["2026-03-28T12:00Z", "2026-10-24T12:00Z"]), st.integers(0, 3), st.integers(1, 3599))
def test_daily_job_runs_once_when_daylight_saving_changes(noon, hour, delay_seconds):
    cron, start = f"30 {hour} * * *", parse_timestamp(noon)
    first = compute_next_run_time(cron, "Europe/Berlin", start)
    assert start < first < start + 86400 < compute_next_run_time(cron, "Europe/Berlin", first + delay_seconds)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('jobs.a = { cron = "0 25 * * *", text = "x" }', r"jobs\.a\.cron.*hour"),
        ('jobs.a = { cron = "* * * * * *", text = "x" }', "five fields"),
        ('timezone = "Mars/Olympus"', "no time zone"),
        ('digest = "0 18 * * *"', "report_to"),
    ],
)
def test_settings_error_names_invalid_schedule_value(line, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_settings(f'[sources.nightly]\ntype = "schedule"\n{line}', "frontdesk.toml")


async def test_job_fires_on_schedule_when_clock_steps_back_a_year(harness):
    await harness.count_triggers_after("2027-03-01T12:00+08:00", "2027-03-01T12:01+08:00")
    assert await harness.count_triggers_after("2026-03-01T12:00+08:00", "2026-03-02T03:00+08:00") == 1
