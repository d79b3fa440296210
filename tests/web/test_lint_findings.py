"""Lint findings on the Proof tab."""

from msgspec.structs import replace

from frontdesk.core.events.execution import OutcomeRecorded, ProofRecorded
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.proofs import LintFinding, LintReport, LintRun
from frontdesk.core.stages import Transition
from frontdesk.store import tickets
from tests.support.forge_flow import build_outcome
from tests.support.tickets import create_started_ticket


async def test_proof_tab_lists_every_new_finding_as_text(site):
    findings = tuple(LintFinding("a.py", line, "<b>unused</b>") for line in range(1, 13))
    outcome = build_outcome()
    proof = replace(outcome.proof, lint=LintReport((LintRun("ruff check", "failed", findings, len(findings)),)))
    events = ProofRecorded(proof), OutcomeRecorded(replace(outcome, proof=proof)), StageChanged(Transition.SUCCEED)
    ticket = await create_started_ticket(site.store)
    await site.store.write(tickets.append, ticket.id, *events)
    page = await site.get_text(f"/tickets/{ticket.id}/proof")
    assert "a.py:12: &lt;b&gt;unused" in page and "<b>unused" not in page
