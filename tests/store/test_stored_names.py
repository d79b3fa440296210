"""Names that stored data, clients and other processes depend on must survive a rename of the Python code.

Each file in `released/0.2.0/names/` lists the names of one category in release 0.2.0, one per line. New names are
allowed. If a test fails, restore the external name; do not edit the list.
"""

import asyncio
import copy
import json
from pathlib import Path

import msgspec.inspect
import pytest
import temporalio.converter
import temporalio.workflow
import typer

from frontdesk.app.cluster.temporal import TemporalConnection
from frontdesk.app.cluster.workflow import ACTIVITY_NAME, TicketWorkflow, TicketWorkflowInput
from frontdesk.app.service.desk import open_desk
from frontdesk.cli.main import build_cli
from frontdesk.core.acts import Act, RowState
from frontdesk.core.events import EVENT_TYPES_BY_KIND
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.nodes import Node
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import SenderClass, Trigger, TriggerState, TriggerStrength
from frontdesk.proof.check_result import CheckResult
from frontdesk.runtime.runtime import open_runtime
from frontdesk.sandbox.setup.layers import SetupSnapshotIndex
from frontdesk.sources.chat.posts import Post
from frontdesk.sources.forge.poller import PollCursor
from frontdesk.sources.forge.pull_request_watcher import WatcherCursor
from frontdesk.store.feedback import FeedbackOrigin
from frontdesk.store.live_output import LiveOutput
from frontdesk.store.postgres import _WRITE_LOCK_KEY, compute_lock_key
from frontdesk.web.server import create_app

NAMES_DIRECTORY = Path(__file__).with_name("released") / "0.2.0" / "names"
# Each key identifies where the value is stored, and is independent of the Python name of its type.
STORED_ROOT_TYPES = {
    **{f"events[{kind}]": event_type for kind, event_type in EVENT_TYPES_BY_KIND.items()},
    "tickets": Ticket,
    "mandates": Mandate,
    "inbox": InboxMessage,
    "outbox": Act,
    "outbox:state": RowState,
    "triggers": Trigger,
    "triggers:state": TriggerState,
    "triggers:standing": SenderClass,
    "triggers:strength": TriggerStrength,
    "triggers:extra.post": Post,
    "feedback:origin": FeedbackOrigin,
    "facts:check_result": CheckResult,
    "facts:command_output": LiveOutput,
    "facts:forge_cursor": PollCursor,
    "facts:pull_request_state": WatcherCursor,
    "setups:frozen.json": SetupSnapshotIndex,
    "temporal:poller_identity": Node,
}
SINGLETON_LOCK_NAMES = {"enrichment", "routing", "side questions", "groups", "the Source terminal", "the Source web"}


def iterate_type_names(type_info, path, ancestors=()):
    """Yield the serialized names in `type_info` as `path.field`, `path<tag_field=tag>` and `path=value`."""
    match type_info:
        case msgspec.inspect.StructType() if type_info.cls not in ancestors:
            if type_info.tag is not None:
                path = f"{path}<{type_info.tag_field}={type_info.tag}>"
            yield path
            for index, field in enumerate(type_info.fields):
                field_path = f"{path}.{index if type_info.array_like else field.encode_name}"
                yield field_path
                yield from iterate_type_names(field.type, field_path, (*ancestors, type_info.cls))
        case msgspec.inspect.EnumType():
            yield from (f"{path}={member.value}" for member in type_info.cls)
        case msgspec.inspect.LiteralType():
            yield from (f"{path}={value}" for value in type_info.values)
        case msgspec.inspect.UnionType():
            for member_type in type_info.types:
                yield from iterate_type_names(member_type, path, ancestors)
        case msgspec.inspect.CollectionType():
            yield from iterate_type_names(type_info.item_type, f"{path}[]", ancestors)
        case msgspec.inspect.TupleType():
            for index, item_type in enumerate(type_info.item_types):
                yield from iterate_type_names(item_type, f"{path}[{index}]", ancestors)
        case msgspec.inspect.DictType():
            yield from iterate_type_names(type_info.key_type, f"{path}[key]", ancestors)
            yield from iterate_type_names(type_info.value_type, f"{path}[]", ancestors)
        case msgspec.inspect.Metadata():
            yield from iterate_type_names(type_info.type, path, ancestors)


def iterate_stored_names():
    for path, root_type in STORED_ROOT_TYPES.items():
        yield from iterate_type_names(msgspec.inspect.type_info(root_type), path)


def iterate_command_names(command, path):
    """Yield `path`, its options and its argument indexes, then those of each subcommand."""
    yield path
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    yield from (f"{path} <argument {index}>" for index in range(len(arguments)))
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{path} {option}" for option in (*parameter.opts, *parameter.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iterate_command_names(subcommand, f"{path} {name}")


def iterate_cli_names():
    return iterate_command_names(typer.main.get_command(build_cli()), "frontdesk")


def iterate_openapi_names():
    # Generating the document does not access the desk.
    document = create_app(None).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            endpoint = f"{method.upper()} {path}"
            yield f"{endpoint} operationId={operation['operationId']}"
            yield f"{endpoint} summary={operation['summary']}"
            for parameter in operation.get("parameters", ()):
                yield f"{endpoint} {parameter['in']}:{parameter['name']}"
    for name, schema in document["components"]["schemas"].items():
        yield f"schema {name}"
        yield from (f"schema {name}.{field}" for field in schema.get("properties", ()))
        yield from (f"schema {name}={value}" for value in schema.get("enum", ()))


NAME_ITERATORS = {"stored": iterate_stored_names, "cli": iterate_cli_names, "openapi": iterate_openapi_names}


@pytest.mark.parametrize("category", NAME_ITERATORS)
def test_released_names_still_exist(category):
    released_names = set((NAMES_DIRECTORY / f"{category}.txt").read_text("utf-8").splitlines())
    assert released_names
    missing_names = sorted(released_names - set(NAME_ITERATORS[category]()))
    assert missing_names == []


async def test_desk_requests_released_advisory_lock_names(home):
    requested_names, all_requested = set(), asyncio.Event()

    async def record_lock_request(name, callback):
        requested_names.add(name)
        if requested_names >= SINGLETON_LOCK_NAMES:
            all_requested.set()
        await asyncio.Event().wait()

    async with open_runtime(home=home) as runtime:
        recording_runtime = copy.replace(runtime, run_as_leader=record_lock_request)
        async with open_desk(recording_runtime) as desk:
            tasks = [asyncio.create_task(desk.run()), asyncio.create_task(all_requested.wait())]
            await asyncio.wait(tasks, timeout=60, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    assert SINGLETON_LOCK_NAMES - requested_names == set()


def test_advisory_lock_keys_match_release():
    assert (compute_lock_key("routing"), _WRITE_LOCK_KEY) == (4299686324569312415, 7767457109552319775)


def test_temporal_workflow_and_activity_names_match_release():
    workflow_name = temporalio.workflow._Definition.must_from_class(TicketWorkflow).name
    assert (workflow_name, ACTIVITY_NAME) == ("ticket", "advance")


def test_temporal_task_queue_names_match_release():
    connection = TemporalConnection(None, "prefix")
    queue_names = (connection.workflow_queue, connection.presence_queue, connection.get_label_queue("gpu"))
    assert queue_names == ("prefix/workflows", "prefix/nodes", "prefix/label/gpu")


def test_temporal_workflow_payload_has_released_fields():
    (payload,) = temporalio.converter.default().payload_converter.to_payloads([TicketWorkflowInput(7, "gpu", 30.0)])
    assert json.loads(payload.data).items() >= {"ticket": 7, "queue": "gpu", "lost_after": 30.0}.items()
