"""Runs a check command with adapters that make its test runners report each test's result."""

from frontdesk.proof.runners.execution import InstrumentedRun, run_with_adapters
from frontdesk.proof.runners.installation import prepare_adapter_mounts
from frontdesk.proof.runners.report import CaseId, CaseOutcome, CaseResult, FileCoverage, RunReport, Selection

__all__ = [
    "CaseId",
    "CaseOutcome",
    "CaseResult",
    "FileCoverage",
    "InstrumentedRun",
    "RunReport",
    "Selection",
    "prepare_adapter_mounts",
    "run_with_adapters",
]
