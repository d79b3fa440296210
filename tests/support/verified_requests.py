"""Scripts and checks that put the Verifier and parallel attempts into the fault-injection scenarios.

The scripts depend only on the request body, because any model request may be interrupted and sent again.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from frontdesk.core.events.candidates import CandidatesStarted
from frontdesk.core.events.execution import ChangesCommitted, ProofRecorded
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.stages import Transition
from frontdesk.store import events, tickets
from frontdesk.testing.model import make_submission_turn, make_tool_turn

OBJECTION_PREFIX = "An independent Verifier wrote"
PARALLEL_MARKER = "in parallel"
_FILE_REQUIREMENT = re.compile(r"add the file ([\w-]+\.required)")


class RequestKind(NamedTuple):
    is_parallel: bool = False
    has_objection: bool = False
    """The request names a file that the Worker omits until the Verifier's test for it is upheld."""

    def format_request(self, text, name):
        """Return the request `text`, extended for this kind. `name` is the stem of the required file."""
        if self.has_objection:
            text += f" and add the file {name}.required"
        return f"/attempts 2 {text} {PARALLEL_MARKER}" if self.is_parallel else text


def select_request_kind(index):
    """Return the kind of request `index`: every fifth is parallel, and every third has an objection."""
    return RequestKind(is_parallel=index % 5 == 2, has_objection=index % 3 == 2)


def list_tool_results(body):
    return [str(message["content"]) for message in body["messages"] if message["role"] == "tool"]


def build_verifier_turn(body):
    """Inspect both checkouts, then submit a test if the commit lacks the file that the request requires."""
    requirement = _FILE_REQUIREMENT.search(json.dumps(body["messages"]))
    listings = [result for result in list_tool_results(body) if "calculator.py" in result]
    if not listings:
        return make_tool_turn("shell", command="ls -d calculator.py *.required 2>/dev/null; true", on="both")
    if not requirement or requirement[1] in listings[-1].split():
        return make_submission_turn()
    return make_submission_turn(
        {
            "path": "probe.sh",
            "content": f"test -s {requirement[1]} || {{ echo 'AssertionError: the file is missing'; exit 1; }}\n",
            "command": "sh probe.sh",
            "kind": "stated",
            "reason": f'The request says "{requirement[0]}".',
        }
    )


def find_correction_turn(body):
    """Return the Worker's turn that adds the required file, or None if no objection is open.

    The file is added once, so the Ticket is not proved if that edit is lost.
    """
    transcript = json.dumps(body["messages"])
    if OBJECTION_PREFIX not in transcript or any("corrected" in result for result in list_tool_results(body)):
        return None
    return make_tool_turn("shell", command=f"echo added > {_FILE_REQUIREMENT.search(transcript)[1]} && echo corrected")


@dataclass
class ScenarioCoverage:
    """The counts of Tickets that reached each phase, and of the interruptions inside the phases."""

    verified_count: int = 0
    upheld_count: int = 0
    parallel_count: int = 0
    verifier_interruption_count: int = 0
    candidate_interruption_count: int = 0

    def assert_complete(self, *, requires_interruptions=True):
        """Raise AssertionError if a count is 0."""
        counts = [count for name, count in vars(self).items() if requires_interruptions or "interruption" not in name]
        assert all(counts), f"The scenario did not reach every phase: {self}"

    def format_summary(self):
        return (
            f"The Verifier ran a command and reported on {self.verified_count} Tickets, its test was upheld on"
            f" {self.upheld_count}, and {self.parallel_count} had two parallel attempts. Tickets were interrupted"
            f" {self.verifier_interruption_count} times inside the Verifier and {self.candidate_interruption_count}"
            " times inside parallel attempts."
        )


def list_proofs(tx, ticket):
    return [event.proof for event in events.list_events(tx, ticket.id, ProofRecorded)]


def _list_upheld_tests(tx, ticket):
    return [test for proof in list_proofs(tx, ticket) if proof.verifier for test in proof.verifier.blocking_tests]


def measure_coverage(tx):
    """Return the `ScenarioCoverage` that the event logs of all Tickets show."""
    coverage, interruptions = ScenarioCoverage(), Counter()
    for ticket in tickets.list_tickets(tx):
        reports = [proof.verifier for proof in list_proofs(tx, ticket) if proof.verifier]
        coverage.verified_count += any(report.status == "reported" and report.steps >= 2 for report in reports)
        coverage.upheld_count += bool(_list_upheld_tests(tx, ticket))
        coverage.parallel_count += bool(events.list_events(tx, ticket.id, CandidatesStarted))
        records = events.list_event_records(tx, ticket.id)
        for previous, current, following in zip(records, records[1:], records[2:], strict=False):
            is_released = isinstance(current.event, StageChanged) and current.event.move is Transition.RELEASE
            # The release for an outage is followed by its pause, and is no interruption.
            if is_released and following.event.KIND != "Paused":
                interruptions[previous.task.partition("/")[0]] += 1
    coverage.verifier_interruption_count = interruptions["verify"]
    coverage.candidate_interruption_count = interruptions["candidate"]
    return coverage


def count_phase_faults(tx, ticket, *, allows_outages=False):
    """Count the faults of `ticket` in parallel attempts and verification.

    With `allows_outages`, the Verifier may be unavailable, and then it cannot object.
    """
    mandate, proofs = tickets.get_mandate(tx, ticket.id), list_proofs(tx, ticket)
    allowed_statuses = ("reported", "unavailable") if allows_outages else ("reported",)
    statuses = [proof.verifier.status for proof in proofs if proof.verifier]
    requirement = _FILE_REQUIREMENT.search(mandate.text)
    is_required = requirement and (_list_upheld_tests(tx, ticket) or "unavailable" not in statuses)
    delivered_paths = [
        change.path
        for event in events.list_events(tx, ticket.id, ChangesCommitted)
        if event.commit == ticket.commit
        for change in event.changes
    ]
    start_count = len(events.list_events(tx, ticket.id, CandidatesStarted))
    return Counter(
        {
            "Verifier reports lost": any(status not in allowed_statuses for status in statuses),
            "objections lost": bool(is_required and requirement[1] not in delivered_paths),
            "parallel attempts lost or duplicated": start_count != (PARALLEL_MARKER in mandate.text),
        }
    )
