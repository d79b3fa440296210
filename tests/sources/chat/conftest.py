"""Fixtures that connect a chat Source to a fake Slack or Feishu service."""

import asyncio
from contextlib import suppress

import pytest

from frontdesk.core.ports.sources import HookRefused
from frontdesk.sources.chat import source as chat_source
from frontdesk.sources.registry import load_source_class
from frontdesk.testing.contract import RecordingDesk
from tests.support.feishu import FakeFeishu
from tests.support.slack import FakeSlack


class ChatHarness:
    """Connects a Source to a fake service. The contract suites call `event`, `send`, `shown` and `trouble`."""

    def __init__(self, service):
        self.service = service
        self.desk = RecordingDesk()
        self.source = None
        self._listen_task = None
        self._messages_by_number = {}

    async def configure(self, **settings):
        """Recreate the Source with `settings`, as a restart or a settings change does."""
        await self.stop()
        source_class = load_source_class(self.service.type)
        defaults = {"type": self.service.type, "base_url": self.service.base_url, "allow": [self.service.ALICE]}
        self.source = source_class(
            "team", source_class.Settings(**defaults | {"identity": self.service.DESK} | settings), self.desk
        )

    def start_listening(self):
        self._listen_task = self._listen_task or asyncio.create_task(self.source.listen())

    async def stop(self):
        if listen_task := self._listen_task:
            self._listen_task = None
            listen_task.cancel()
            with suppress(asyncio.CancelledError):
                await listen_task
        if self.source:
            await self.source.close()

    async def receive_message(self, message):
        """Deliver `message` by webhook, and return its enriched Trigger."""
        await self.source.receive(self.service.build_webhook(self.service.build_event(message)))
        return await self.source.enrich(self.desk.triggers[-1])

    def event(self, number, text):
        if number not in self._messages_by_number:
            self._messages_by_number[number] = self.service.add_message(text, root=self._messages_by_number.get(1))
        return self.service.build_event(self._messages_by_number[number]), None

    async def send(self, number, text, *, forged=False):
        payload, _ = self.event(number, text)
        if self.source.settings.connection == "socket":
            self.start_listening()
            return await self.service.push_event(payload, timeout_seconds=0.3 if self.desk.disk_full else 30)
        with suppress(HookRefused):
            return (await self.source.receive(self.service.build_webhook(payload, forged=forged))).status == 200
        return False

    def shown(self, thread):
        return self.service.list_reply_texts(thread.key.partition("/")[2])

    def trouble(self, kind):
        self.service.next_send_fault = kind


@pytest.fixture(params=[FakeSlack, FakeFeishu], ids=["slack", "feishu"])
def service_class(request):
    return request.param


@pytest.fixture
async def service(service_class, monkeypatch):
    async with service_class() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        yield service


@pytest.fixture
async def harness(service, monkeypatch):
    monkeypatch.setattr(chat_source, "RECONNECT_DELAY_SECONDS", 0.05)
    harness = ChatHarness(service)
    await harness.configure()
    yield harness
    await harness.stop()
