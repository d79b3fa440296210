"""Shortens the Proofs of tests whose subject is not the Proof."""

from frontdesk.proof.check_suite import CheckSuite

_repeat_cases = CheckSuite.repeat_cases


async def repeat_cases_once(suite, commit, cases, predicate, run_count=1, **options):
    """Replace `CheckSuite.repeat_cases`, so that a Proof of a one-line fix runs its check 4 times instead of 10."""
    return await _repeat_cases(suite, commit, cases, predicate, run_count, **options)
