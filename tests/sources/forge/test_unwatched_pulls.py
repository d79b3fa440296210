"""Pull requests whose Ticket is no longer watched."""

from tests.support.forge_helpers import filter_triggers, open_watched_pull


async def test_merge_is_reported_when_ticket_is_no_longer_watched(fake_forge, start_source, desk):
    source = start_source(fake_forge)
    number, pull_thread, _ = await open_watched_pull(fake_forge, source)
    desk.open_tickets.clear()
    fake_forge.merge(number)
    await source.poll_repositories()
    assert [trigger.thread for trigger in filter_triggers(desk, "merged")] == [pull_thread]
