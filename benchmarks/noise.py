"""Measures what chat noise, follow-ups, history size and load cost the Router."""

import asyncio
import csv
import time
from itertools import islice
from statistics import mean

import msgspec
from sqlalchemy import select

from benchmarks.desks import build_trigger, create_temporary_home, open_desk_without_workers, wait_for_store
from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.triggers import UNDECIDED_STATES
from frontdesk.store import tickets, triggers
from frontdesk.store.schema import messages
from frontdesk.store.schema.tickets import mandates
from frontdesk.testing.model import ScriptedModel, make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.desk import (
    ReplyReceiver,
    ServerProcess,
    build_accept_all_turn,
    build_webhook_settings,
    parse_router_input,
)
from tests.support.repos import CALCULATOR_FILES, make_repo

ROUTER_SECONDS, WORKER_SECONDS = 2.0, 1.0
MESSAGE_COUNT, REQUEST_COUNT = 300, 20
REPO_SETTINGS = '[repos.shop]\nurl = "/shop"\n[[rules]]\nmatch = "^/lint"'


def respond_to_request(body):
    if router_input := parse_router_input(body):
        time.sleep(ROUTER_SECONDS)
        return build_accept_all_turn(router_input)
    time.sleep(WORKER_SECONDS)
    return (
        make_finish_turn("Wrote it.")
        if "NOTES" in str(body["messages"])
        else make_tool_turn("write", path="NOTES", content="x\n")
    )


def is_idle(tx):
    return not triggers.list_triggers(tx, UNDECIDED_STATES, 1) and not tickets.list_tickets(tx, OPEN_STAGES, 1)


def list_router_inputs(model):
    return [router_input for router_input in map(parse_router_input, model.requests) if router_input]


def measure_noise(file, interval_seconds):
    """Count the Router's input when requests are mixed with the unaddressed chat lines in `file`."""
    with file.open(encoding="utf-8-sig", newline="") as lines:
        chat_rows = list(
            islice((row for row in csv.DictReader(lines) if row["text"].strip()), MESSAGE_COUNT - 2 * REQUEST_COUNT)
        )
    rows_per_request = len(chat_rows) // REQUEST_COUNT
    with create_temporary_home() as home, ScriptedModel(respond_to_request) as model, ReplyReceiver() as receiver:
        repo = make_repo(home.root.parent / "shop", CALCULATOR_FILES)
        senders = {"alice", *(row["speaker"] for row in chat_rows)}
        write_settings(home, model, build_webhook_settings(receiver, repo, allow=sorted(senders)))
        with ServerProcess(home) as desk:
            for row_index, row in enumerate(chat_rows):
                index, offset = divmod(row_index, rows_per_request)
                if offset in (0, rows_per_request // 2):
                    desk.post_message(
                        f"r{index}", "follow-up: keep it short" if offset else f"request {index}: write notes"
                    )
                desk.post_message(row["conversation_id"], row["text"], row["speaker"], addressed=False)
                time.sleep(interval_seconds)
            for index in range(REQUEST_COUNT):
                receiver.wait_for_reply(f"r{index}", "is done", 600)
    routed_texts = [
        trigger["text"] for router_input in list_router_inputs(model) for trigger in router_input["triggers"]
    ]
    follow_up_count = sum(text.startswith("follow-up") for text in routed_texts)
    noise_count = sum(not text.startswith(("follow-up", "request")) for text in routed_texts)
    ticket_count = len({reply["ticket"] for reply in receiver.replies_by_key.values()})
    method = (
        f"{MESSAGE_COUNT} messages through `serve`: {REQUEST_COUNT} requests, a follow-up to each, and"
        f" {len(chat_rows)} lines of the Ubuntu IRC corpus (Kummerfeld and others, ACL 2019, CC BY 4.0), whose"
        f" speakers are all on `allow`, with no `watch` rule. The scripted model takes {ROUTER_SECONDS:g} s to route"
        f" and {WORKER_SECONDS:g} s a step."
    )
    value = (
        f"{noise_count} of {len(chat_rows)} and {follow_up_count} of {REQUEST_COUNT};"
        f" {len(list_router_inputs(model))} calls opened {ticket_count} Tickets"
    )
    is_met = (noise_count, follow_up_count, ticket_count) == (0, 0, REQUEST_COUNT)
    return Figure("Noise and follow-ups that reach the Router", value, method, target="none", is_met=is_met)


async def measure_prompt_growth(ticket_count):
    """Compare the size of the Router's prompt after 10 and after `ticket_count` ended Tickets."""
    sizes = []
    with (
        create_temporary_home() as home,
        ScriptedModel(lambda body: build_accept_all_turn(parse_router_input(body))) as model,
    ):
        write_settings(home, model, REPO_SETTINGS)
        async with open_desk_without_workers(home) as desk:
            for first, last in ((0, 10), (11, ticket_count)):
                await desk.submit(*(build_trigger(index, "/lint") for index in range(first, last)))
                await wait_for_store(desk.runtime.store, is_idle)
                await desk.submit(build_trigger(last, "fix the export"))
                await wait_for_store(desk.runtime.store, is_idle)
                sizes.append(len(msgspec.json.encode(model.requests[-1])))
    method = "The bytes of the request for one message. What differs is the digits of numbers and names."
    name = f"The Router's prompt after 10 and after {ticket_count:,} ended Tickets"
    return Figure(
        name, f"{sizes[0]:,} and {sizes[1]:,} bytes", method, target="the same", is_met=sizes[1] < sizes[0] * 1.02
    )


async def measure_under_load(per_minute, seconds):
    """Measure the Router's batch size and the longest wait at `per_minute` requests a minute."""

    def list_wait_seconds(tx):
        query = select(mandates.c.at - messages.triggers.c.at).where(mandates.c.trigger == messages.triggers.c.id)
        return tx.db.scalars(query.order_by(mandates.c.id)).all()

    with create_temporary_home() as home, ScriptedModel(respond_to_request) as model:
        write_settings(home, model, REPO_SETTINGS)
        async with open_desk_without_workers(home) as desk:
            started_at = time.monotonic()
            for index in range(1 + per_minute * seconds // 60):
                await asyncio.sleep(started_at + index * 60 / per_minute - time.monotonic())
                await desk.submit(build_trigger(index, "fix the export"))
            await wait_for_store(desk.runtime.store, is_idle)
            max_wait_seconds = max(await desk.runtime.store.read(list_wait_seconds))
    mean_batch_size = mean(len(router_input["triggers"]) for router_input in list_router_inputs(model))
    method = (
        f"Requests at a steady rate for {seconds} s, with a scripted Router that takes {ROUTER_SECONDS:g} s a call"
        " whatever the batch. Tickets end at once, so this is the queue before the Router, not the one for slots."
        " The three rates run at the same time, on three desks in one process."
    )
    value = f"{mean_batch_size:.1f} a batch; the longest wait for a Ticket {max_wait_seconds:.1f} s"
    target = "no wait past the call in flight and its own"
    return Figure(
        f"Routing at {per_minute} a minute",
        value,
        method,
        target=target,
        is_met=max_wait_seconds < 2 * ROUTER_SECONDS + 1,
    )


async def measure_all_rates(seconds):
    """Measure the rates concurrently. Each desk mostly waits for its own model."""
    return await asyncio.gather(*(measure_under_load(per_minute, seconds) for per_minute in (1, 40, 400)))


def measure_figures(options):
    file = options.data_directory / "irc_dev.csv" if options.data_directory else None
    figures = [measure_noise(file, 0.01 if options.quick else 0.2)] if file and file.exists() else []
    figures.append(asyncio.run(measure_prompt_growth(100 if options.quick else 1_000)))
    return figures + asyncio.run(measure_all_rates(5 if options.quick else 60))


if __name__ == "__main__":
    run_benchmark(measure_figures)
