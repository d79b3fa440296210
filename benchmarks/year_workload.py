"""The generated Tickets, files and GitHub responses of the simulated year."""

import os
import time
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web

from frontdesk.core.acts import Reply
from frontdesk.core.events.execution import ChangesCommitted
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.events.pull_requests import CommitPushed, PullRequestPublished
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import PullRequestRef, Thread
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.mirror import Mirror
from frontdesk.store import key_value, outbox, subscriptions, tickets
from frontdesk.store.key_value import Scope
from frontdesk.workspace.checkout import CLEAN_MARKER_FILENAME
from tests.support import history
from tests.support.repos import CALCULATOR_FILES, commit_files, make_repo
from tests.support.tickets import build_mandate

SECONDS_PER_DAY = 86_400
SOURCE_NAME, REPO_NAME = "hub", "acme/shop"
PUSHED_COMMIT = "c" * 40
# The first transition, whether there is a pull request, and the last transition with its delay in days.
MERGED = (Transition.SUBMIT, True, Transition.MERGE, 2)
ANSWERED = (Transition.SUCCEED, False, None, 0)
FAILED_WITH_PULL = (Transition.FAIL, True, Transition.CLOSE, 90)
BLOCKED = (Transition.BLOCK, False, Transition.CLOSE, 45)
FAILED = (Transition.FAIL, False, None, 0)
STOPPED = (Transition.STOP, False, None, 0)
DAILY_LIFECYCLES = (
    [MERGED] * 70 + [ANSWERED] * 10 + [FAILED_WITH_PULL] * 8 + [BLOCKED] * 4 + [FAILED] * 4 + [STOPPED] * 4
)
TICKETS_PER_DAY = len(DAILY_LIFECYCLES)


class GitHubStub:
    """Answers a poll's requests. Every pull request is open and idle, until `close_pull` is called."""

    def __init__(self):
        self.request_count = 0
        self._fetched_numbers = set()
        self._closed_numbers = set()
        self._unlisted_numbers = []

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle_request, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception_info):
        await self._runner.cleanup()

    def close_pull(self, number):
        """List the pull request `number` as closed in the next poll, if a poll has fetched it while it was open."""
        if number in self._fetched_numbers:
            self._fetched_numbers.remove(number)
            self._closed_numbers.add(number)
            self._unlisted_numbers.append(number)

    async def _handle_request(self, request):
        self.request_count += 1
        match request.path.removeprefix("/api/v3").removeprefix(f"/repos/{REPO_NAME}").split("/")[1:]:
            case [] | ["user"]:
                body = {"login": "frontdesk", "default_branch": "main"}
            case ["issues"]:
                updated_at = datetime.fromtimestamp(time.time(), UTC).isoformat()
                fields = {"state": "closed", "pull_request": {}, "updated_at": updated_at}
                body = [{"number": number} | fields for number in self._unlisted_numbers]
                self._unlisted_numbers = []
            case ["pulls", number]:
                body = self._build_pull(int(number))
            case ["commits", _, _]:
                body = {}
            case _:
                body = []
        return web.json_response(body)

    def _build_pull(self, number):
        is_closed = number in self._closed_numbers
        if is_closed:
            self._closed_numbers.remove(number)
        else:
            self._fetched_numbers.add(number)
        branch = {"ref": "main", "sha": PUSHED_COMMIT}
        state = "closed" if is_closed else "open"
        return {"number": number, "state": state, "mergeable": True, "head": branch, "base": branch}


class Workload:
    """Writes the rows and files that a day's Tickets leave behind."""

    def __init__(self, storage, github, origin_directory):
        self._storage, self._github = storage, github
        self._origin = make_repo(origin_directory, CALCULATOR_FILES)
        self._transitions_by_day = defaultdict(list)

    async def generate_day(self, day):
        store = self._storage.store
        due_transitions = self._transitions_by_day.pop(day, [])
        ticket_ids = await store.write(self._insert_rows, due_transitions)
        for ticket_id, _ in due_transitions:
            self._github.close_pull(ticket_id)
        for ticket_id, (_, _, last_transition, delay_days) in zip(ticket_ids, DAILY_LIFECYCLES, strict=True):
            if last_transition:
                self._transitions_by_day[day + delay_days].append((ticket_id, last_transition))

        if day % 7 == 1:
            commit_files(self._origin, {f"module_{day}_{index}.py": f"VALUE = {day}{index}\n" for index in range(7)})
            self._base = (await Mirror(self._storage.home, str(self._origin)).fetch(["HEAD"]))["HEAD"]
            await self._create_edited_checkout(ticket_ids[-1])
            self._create_setup(f"setup{day}")
        for index in (0, DAILY_LIFECYCLES.index(FAILED)):
            await self._create_committed_files(ticket_ids[index])

    def _insert_rows(self, tx, due_transitions):
        for ticket_id, transition in due_transitions:
            tickets.append(tx, ticket_id, StageChanged(transition))
        ticket_ids = [self._insert_ticket(tx, transition, has_pull) for transition, has_pull, *_ in DAILY_LIFECYCLES]
        for ticket_id in ticket_ids:
            history.insert_trigger(tx, f"message{ticket_id}", "Thanks! " * 40, source=SOURCE_NAME)
        replies = [
            (Thread(SOURCE_NAME, f"{REPO_NAME}#{ticket_id}"), ticket_id, Reply(text * 20))
            for ticket_id in ticket_ids
            for text in ("Started. ", "Done. ")
        ]
        outbox.enqueue_acts(tx, replies)
        while rows := outbox.claim_due_rows(tx, "desk", SOURCE_NAME, len(replies)):
            outbox.mark_sent(tx, [row.id for row in rows])
        return ticket_ids

    def _insert_ticket(self, tx, transition, has_pull):
        ticket_id = tickets.create_ticket(tx, build_mandate(url=str(self._origin)), "frontdesk/{}".format).id
        thread = Thread(SOURCE_NAME, f"{REPO_NAME}#{ticket_id}")
        subscriptions.subscribe_ticket(tx, thread, ticket_id)
        events = [StageChanged(Transition.START, owner="desk"), *history.build_step_events(0)]
        if has_pull:
            pull = PullRequestRef(ticket_id, "", "main", f"frontdesk/{ticket_id}", f"refs/pull/{ticket_id}/head")
            events += [CommitPushed(PUSHED_COMMIT), PullRequestPublished(thread, pull, False)]
        tickets.append(tx, ticket_id, *events, StageChanged(transition))
        for revision in ("base", "commit"):
            key_value.put(tx, Scope.CHECK_CACHE, f"{ticket_id} {revision}", "3 passed\n" * 50)
        return ticket_id

    def _get_ticket_mirror(self, ticket_id):
        return Mirror(self._storage.home, str(self._origin)).get_ticket_mirror(ticket_id)

    async def _create_committed_files(self, ticket_id):
        """Create a mirror with a delivered commit and another candidate, and a workspace with no edits."""
        mirror, prefix = self._get_ticket_mirror(ticket_id), get_ticket_ref_prefix(ticket_id)
        script = f"reset {prefix}start\nfrom {self._base}\n"
        for name in ("candidates/first", "head"):
            script += (
                f"commit {prefix}{name}\nmark :1\ncommitter Frontdesk <frontdesk@localhost> now\ndata 3\nFix\n"
                f"from {self._base}\nM 644 inline calculator.py\ndata <<END\n# {ticket_id} {name}\nEND\n\n"
            )
        output = await mirror.run_git(
            "fast-import", "--quiet", "--date-format=now", stdin=f"{script}get-mark :1\n".encode()
        )
        await self._storage.store.write(
            tickets.append, ticket_id, ChangesCommitted(output.decode().strip(), self._base)
        )
        directory = self._storage.home.get_workspace_directory(ticket_id)
        (directory / "checkout").mkdir(parents=True)
        (directory / "checkout/calculator.py").write_text(CALCULATOR_FILES["calculator.py"])
        (directory / CLEAN_MARKER_FILENAME).touch()

    async def _create_edited_checkout(self, ticket_id):
        mirror, directory = self._get_ticket_mirror(ticket_id), self._storage.home.get_workspace_directory(ticket_id)
        # The checkout is of the first commit, so that its size does not depend on the origin's growth.
        (start,) = await mirror.run_git_and_split("rev-list", "--max-parents=0", self._base)
        await CheckoutRefs(mirror, get_ticket_ref_prefix(ticket_id), {}).update_refs(start=start)
        await check_out_commit(mirror, directory / "checkout", start, trusted_commit=start)
        (directory / "borrowed").touch()
        (directory / "checkout/calculator.py").write_text(f"# Unfinished work of Ticket {ticket_id}\n")

    def _create_setup(self, key):
        directory, now = self._storage.home.setups_directory / key, self._storage.store.clock()
        directory.mkdir(parents=True)
        (directory / "packages").write_bytes(bytes(2**18))
        directory.with_suffix(".lock").touch()
        os.utime(directory, (now, now))
