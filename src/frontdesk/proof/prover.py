"""Verifies a commit and produces its Proof."""

import asyncio
from collections.abc import Sequence, Set
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.mandates import Mandate
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.proofs import ApprovalRequirement, Proof
from frontdesk.core.settings.repos import CI_CHECK
from frontdesk.core.verdicts import decide_verdict
from frontdesk.git.command import format_name_list, format_path
from frontdesk.git.repository import PathDifference
from frontdesk.proof import changes, check_selection, evidence
from frontdesk.proof.changed_lines import ChangedLines
from frontdesk.proof.check_evaluation import CheckEvaluation, CheckEvaluator
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.check_suite import CheckSuite
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.guard import ChangedTestGuard
from frontdesk.proof.hygiene import Inspection
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.utils.globs import list_unmatched_paths
lazy from frontdesk.proof.lint import evaluation as lint_evaluation

_CI_CAVEAT = "Nothing ran on the desk: no test was compared with the base or shown to fail without the change."
_APPROVAL_REASON_TEMPLATES = frozendict(
    {
        "manifest": "alters what is installed ({})",
        "protected_path": "touches protected paths ({})",
        "lint_configuration": "passes lint only with its changes to the lint configuration ({})",
        "test_change": "passes only with its changes to tests or their configuration ({})",
    }
)


class Prover(Struct, frozen=True):
    """Produces the Proofs of a Ticket's commits."""

    mandate: Mandate
    setup_resolver: SetupResolver
    checkout_pool: CheckoutPool
    result_cache: KeyValueStore

    async def prove_commit(self, base: str, commit: str, approved: Set[str], inspection: Inspection) -> Proof:
        """Verify `commit` against its merge base `base`, with the base branch's settings and never the commit's.

        `approved` holds the approved fingerprints, and `inspection` is the hygiene inspection of `commit`.
        """
        mirror, repo_settings = self.setup_resolver.mirror, self.setup_resolver.base.repo_settings
        differences = await mirror.list_differences(base, commit)
        file_changes = await changes.build_changes(mirror, differences)
        proof = Proof(commit=commit, base=base, verdict="failed", reason="", changes=file_changes)
        if inspection.blocks_delivery:
            return inspection.apply_to(proof)
        if rejection := await self._reject_before_checks(proof, differences):
            return rejection
        manifests = await self.setup_resolver.list_changed_manifests(differences)
        protected = await asyncio.to_thread(
            changes.build_protected_path_requirements, differences, repo_settings.protected
        )
        all_requirements = changes.build_manifest_requirements(manifests) + protected
        requirements = [requirement for requirement in all_requirements if requirement.fingerprint not in approved]
        requirements = await changes.attach_diff_lines(mirror, base, requirements, differences)
        guard = await ChangedTestGuard.from_differences(
            mirror, base, commit, differences, check_selection.list_check_commands(repo_settings.check)
        )
        proof = replace(proof, concerns=tuple(requirements), changed_tests=guard.changed_test_paths)
        if repo_settings.check == CI_CHECK:
            # The forge's CI runs only the changed tests, so only a person can approve the changes to them.
            proof = replace(proof, verdict="unverified", reason="The forge's CI is the check.", awaits_ci=True)
            proof = replace(proof, evidence="none", caveats=(_CI_CAVEAT,))
            return _require_approval(
                proof,
                guard.list_approval_requirements(approved, include_additions=False),
                "changes existing tests ({})",
            )
        if any(requirement.kind == "manifest" for requirement in requirements):
            return _require_approval(proof, [])
        paths = [difference.path for difference in differences]
        if self.mandate.check:
            selection = check_selection.CheckSelection([self.mandate.check], [])
        else:
            selection = await asyncio.to_thread(check_selection.select_checks, paths, repo_settings.check or {})
        proof = replace(proof, uncovered=tuple(map(format_path, selection.uncovered_paths)))
        try:
            if selection.commands:
                proof = await self._run_checks(proof, selection.commands, guard, differences, manifests, approved)
            else:
                reason = f"No check covers {format_name_list(paths)}." if repo_settings.check else "There is no check."
                proof = _require_approval(replace(proof, verdict="unverified", evidence="none", reason=reason), [])
            if repo_settings.lint and proof.verdict not in ("failed", "cannot_run"):
                proof = await self._run_lint(proof, differences, manifests, approved)
            return proof
        except InfrastructureError as error:
            return replace(proof, verdict="cannot_run", evidence=None, reason=str(error), feedback=error.output)

    async def create_check_runner(self, base: str, manifests: Sequence[PathDifference] = ()) -> CheckRunner:
        """Return a runner whose setup is that of `base` with the changed `manifests` applied."""
        resolver = self.setup_resolver
        setup = await resolver.resolve_setup(base, manifests)
        return CheckRunner(resolver.sandboxes, resolver.base, setup, self.checkout_pool, self.result_cache)

    async def _run_checks(
        self,
        proof: Proof,
        commands: Sequence[str],
        guard: ChangedTestGuard,
        differences: Sequence[PathDifference],
        manifests: Sequence[PathDifference],
        approved: Set[str],
    ) -> Proof:
        """Evaluate `commands` until one fails, and return `proof` with the verdict."""
        runner = base_runner = await self.create_check_runner(proof.base, manifests)
        unverified_reason = ""
        if manifests:
            try:
                base_runner = await self.create_check_runner(proof.base)
            except InfrastructureError:  # The commit may repair the base's manifests.
                unverified_reason = "The base's setup fails, so its tests cannot run with its own dependencies."
        changed_lines = await ChangedLines.from_differences(guard.mirror, differences, guard.test_only_paths)
        paths = [difference.path for difference in differences]
        evaluations: list[CheckEvaluation] = []
        for command in commands:
            suite, base_suite = CheckSuite(runner, command), CheckSuite(base_runner, command)
            evaluation = await CheckEvaluator(suite, base_suite, guard, changed_lines, paths, approved).evaluate_check()
            evaluations.append(evaluation)
            if evaluation.comparison.failure:
                return _reject_commit(evidence.add_check_results(proof, evaluations), evaluation)
        proof = evidence.add_check_results(replace(proof, verdict="unverified"), evaluations)
        requirements = [requirement for evaluation in evaluations for requirement in evaluation.approval_requirements]
        if proof.concerns or requirements:
            return _require_approval(proof, list(dict.fromkeys(requirements)))
        if stale_lock_files := await self.setup_resolver.list_stale_lock_files(manifests):
            names = format_name_list(stale_lock_files)
            unverified_reason = f"The changed dependencies are not in {names}: update it on the branch."
        proof = evidence.add_coverage(
            proof, evaluations, changed_lines, guard.test_only_paths, changes_dependencies=bool(manifests)
        )
        proof = evidence.add_unverified_reason(proof, evaluations)
        reasons = " ".join(filter(None, [proof.unverified_reason, unverified_reason]))
        return decide_verdict(replace(proof, unverified_reason=reasons))

    async def _run_lint(
        self,
        proof: Proof,
        differences: Sequence[PathDifference],
        manifests: Sequence[PathDifference],
        approved: Set[str],
    ) -> Proof:
        """Return `proof` with the lint report, which may fail it or add approval requirements."""
        paths = [difference.path for difference in differences]
        if not (commands := lint_evaluation.select_lint_commands(paths, self.setup_resolver.base.repo_settings.lint)):
            return proof
        runner = await self.create_check_runner(proof.base, manifests)
        evaluator = lint_evaluation.LintEvaluator(
            proof, differences, runner, partial(self.create_check_runner, proof.base)
        )
        report, requirements = await evaluator.evaluate_commands(commands, approved)
        proof = lint_evaluation.apply_lint_report(proof, report)
        return _require_approval(proof, requirements) if requirements else proof

    async def _reject_before_checks(self, proof: Proof, differences: Sequence[PathDifference]) -> Proof | None:
        """Return a failed Proof if the commit is empty, leaves its allowed paths or has conflict markers."""
        mirror = self.setup_resolver.mirror
        if not differences:
            return replace(proof, reason="Nothing was changed.", feedback="The commit does not differ from the base.")
        paths = [difference.path for difference in differences]
        if disallowed_paths := await asyncio.to_thread(list_unmatched_paths, paths, self.mandate.paths):
            feedback = (
                f"Only {', '.join(self.mandate.paths)} may change. "
                f"Undo the changes to: {format_name_list(disallowed_paths, 50)}."
            )
            return replace(
                proof,
                reason=f"The change leaves its allowed paths: {format_name_list(disallowed_paths)}.",
                feedback=feedback,
            )
        if conflicted_paths := await changes.find_unresolved_conflicts(mirror, proof.base, proof.commit):
            feedback = f"Resolve the conflicts in: {format_name_list(conflicted_paths, 50)}."
            return replace(
                proof, reason=f"Conflict markers are left in {format_name_list(conflicted_paths)}.", feedback=feedback
            )
        return None


def _reject_commit(proof: Proof, evaluation: CheckEvaluation) -> Proof:
    """Return `proof` as `failed` or `cannot_run`, because of `evaluation`."""
    comparison, result = evaluation.comparison, evaluation.comparison.result
    if evaluation.infrastructure_error:
        return replace(proof, verdict="cannot_run", reason=evaluation.infrastructure_error, feedback=result.output)
    feedback = "\n".join(filter(None, [comparison.detail, result.output or "It printed nothing."]))
    return replace(proof, verdict="failed", reason=f"`{result.command}` {comparison.failure}.", feedback=feedback)


def _require_approval(
    proof: Proof,
    test_requirements: Sequence[ApprovalRequirement],
    test_change_template: str = _APPROVAL_REASON_TEMPLATES["test_change"],
) -> Proof:
    """Return `proof` as `needs_approval` if it has requirements or `test_requirements` adds any."""
    requirements = (*proof.concerns, *test_requirements)
    if not requirements:
        return proof
    clauses = []
    for kind, template in (_APPROVAL_REASON_TEMPLATES | {"test_change": test_change_template}).items():
        if paths := list(dict.fromkeys(requirement.path for requirement in requirements if requirement.kind == kind)):
            clauses.append(template.format(format_name_list(paths, 3)))
    return replace(
        proof,
        verdict="needs_approval",
        evidence=None,
        reason=f"The change {' and '.join(clauses)}.",
        concerns=requirements,
    )
