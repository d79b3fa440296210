"""Tickets whose commits are in a real mirror, for tests and benchmarks of the review pages."""

from frontdesk.core.events import execution, lifecycle, worker
from frontdesk.core.events.pull_requests import CommitPushed
from frontdesk.core.outcomes import Claim, Outcome
from frontdesk.core.proofs import Proof, SubmittedTest
from frontdesk.core.stages import Stage, Transition
from frontdesk.git.mirror import Mirror
from frontdesk.store import inbox, tickets
from tests.support import history
from tests.support.repos import commit_files, run_git

OPEN_FINDING = SubmittedTest(
    path="test_finding.py",
    content="assert add(0.1, 0.2) == 0.3",
    command="python3 test_finding.py",
    kind="implied",
    reason="Floats are not rounded.",
    status="upheld",
    detail="AssertionError",
)


def build_module_text(line_count, changed_numbers=(), value="changed"):
    """Return Python code of `line_count` lines, in which the 1-based `changed_numbers` assign `value`."""
    return "".join(
        f"value_{number} = {value if number in changed_numbers else number!r}\n" for number in range(1, line_count + 1)
    )


class ReviewedTicket:
    """A Ticket on `repo` whose rounds a test records one by one."""

    @classmethod
    async def create(cls, site, repo, base_files=None):
        ticket = cls()
        ticket.site, ticket.repo = site, repo
        ticket.base = commit_files(repo, base_files) if base_files else run_git(repo, "rev-parse", "HEAD")
        ticket.id = await site.store.write(history.create_working_ticket, url=str(repo))
        ticket.path, ticket.api_path = f"/tickets/{ticket.id}", f"/api/tickets/{ticket.id}"
        return ticket

    async def add_commit(self, files, *, concerns=(), is_final=True, **proof_fields):
        """Commit `files` with a Proof, and return the commit id. With `is_final`, the Ticket ends or is blocked."""
        commit = commit_files(self.repo, files)
        await Mirror(self.site.desk.runtime.home, str(self.repo)).fetch(["refs/heads/main"])
        fields = {"verdict": "needs_approval" if concerns else "proved", "reason": "The check passes."} | proof_fields
        proof = Proof(commit=commit, base=self.base, **fields)
        summary = f"Changed {next(iter(files))}."
        events = [
            worker.ClaimSubmitted(Claim("ok", summary)),
            execution.ChangesCommitted(commit, self.base),
            execution.ProofRecorded(proof),
        ]
        if is_final:
            outcome = Outcome("blocked" if concerns else "ok", summary, commit=commit, proof=proof, concerns=concerns)
            events.append(execution.OutcomeRecorded(outcome))
            events.append(lifecycle.StageChanged(Transition.BLOCK if concerns else Transition.SUCCEED))
            events += [] if concerns else [CommitPushed(commit)]
        await self.site.store.write(self._append_round, events)
        return commit

    def _append_round(self, tx, events):
        if tickets.get(tx, self.id).stage not in (Stage.QUEUED, Stage.WORKING):
            tickets.append(tx, self.id, lifecycle.StageChanged(Transition.REQUEUE))
        if tickets.get(tx, self.id).stage is Stage.QUEUED:
            tickets.append(tx, self.id, lifecycle.StageChanged(Transition.START, owner="test"))
        tickets.append(tx, self.id, *events)

    def get_login_url(self, tab=""):
        return self.site.login_url.replace("/?", f"{self.path}{tab}?")


async def list_message_texts(ticket):
    return [message.text for message in await ticket.site.store.read(inbox.list_pending_messages, ticket.id)]
