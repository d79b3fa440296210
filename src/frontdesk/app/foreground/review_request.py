"""Turns `frontdesk review` into a Mandate."""

from dataclasses import dataclass

from msgspec.structs import replace

from frontdesk.app.foreground.request import AuthorizedRequest, Request, authorize_request
from frontdesk.app.service.desk import Desk
from frontdesk.core.errors import UsageError
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.triggers import Person, Quote
from frontdesk.git.local_checkout import ResolvedRevision, inspect_checkout, resolve_revision
from frontdesk.git.working_tree import UserRepository

_DEFAULT_BRANCH_NAMES = ("main", "master", "trunk", "develop")
_MAX_QUOTED_COMMITS = 30
_MAX_QUOTED_CHARACTERS = 6_000


@dataclass(frozen=True)
class ReviewRequest:
    """A request for a review. The fields correspond to the options of `frontdesk review`."""

    ref: str | None = None
    """The branch or commit to review. Default: the uncommitted changes."""
    repo: str | None = None
    base: str | None = None
    """The branch with which `ref` is compared at their merge base. Default: the repository's default branch."""
    about: str = ""
    """What the change should do, or what to look at."""
    model: str | None = None
    max_cost: float | None = None


async def authorize_review(desk: Desk, request: ReviewRequest) -> AuthorizedRequest:
    """Validate `request` and build its Mandate. Raises `UsageError` if a ref is unknown or nothing differs."""
    subject = request.ref or "the uncommitted changes"
    text = f"Review {subject}\n\n{request.about}".strip()
    run_request = Request(
        text, request.repo, model=request.model, max_cost=request.max_cost, include_uncommitted=not request.ref
    )
    authorized = await authorize_request(desk, run_request, sign_commits=False)
    mandate = authorized.mandate
    if not is_local_repository(mandate.url):
        raise UsageError(f"review needs a checkout, and {mandate.repo} is remote. Run it with: --repo DIR")
    repository = UserRepository((await inspect_checkout(mandate.url.removeprefix("file://"))).root)
    commit, branch = await _require_revision(repository, request.ref or mandate.uncommitted or "HEAD")
    if request.base:
        base_commits = [(await _require_revision(repository, request.base)).commit]
    elif request.ref:
        configured_base = desk.runtime.settings.resolve_repo_settings(mandate.repo, mandate.url).base
        base_commits = await _list_default_branch_tips(repository, configured_base, branch)
    else:
        base_commits = [(await _require_revision(repository, "HEAD")).commit]
    base = await repository.find_merge_base(commit, *base_commits) if base_commits else None
    if base is None:
        raise UsageError(
            f"No merge base was found for {subject}. Name one with: frontdesk review {request.ref} --base REF"
        )
    # The notices after the first name the files that were left out.
    omission_notices = [] if request.ref else authorized.notices[1:]
    if await repository.get_tree_id(base) == await repository.get_tree_id(commit):
        raise UsageError(
            f"{subject} does not differ from its merge base. Name another with: frontdesk review {subject} --base REF"
            if request.ref
            else " ".join(
                ["No uncommitted change is left to review.", *omission_notices, "For a branch: frontdesk review REF"]
            )
        )
    revisions = f"{base}..{commit if request.ref else mandate.start}"
    output = await repository.run_git(
        "log", f"-{_MAX_QUOTED_COMMITS}", "--no-show-signature", "--format=%B", revisions, "--"
    )
    messages = output.decode(errors="replace").strip()[:_MAX_QUOTED_CHARACTERS]
    mandate = replace(
        mandate,
        policy="asked with `frontdesk review` on the desk's own machine",
        purpose="review",
        base=None,
        start=base,
        uncommitted=None,
        review_commit=commit,
        quotes=(Quote(Person("the commit messages"), messages),) if messages else (),
    )
    return AuthorizedRequest(mandate, [f"Reviewing {subject} against {base[:8]}.", *omission_notices])


async def _require_revision(repository: UserRepository, ref: str) -> ResolvedRevision:
    revision = await resolve_revision(repository.directory, ref)
    if revision is None:
        raise UsageError(
            f"{ref!r} is not a branch, tag or commit in {repository.directory}. List the branches with: git branch -a"
        )
    return revision


async def _list_default_branch_tips(
    repository: UserRepository, configured_base: str | None, reviewed_branch: str | None
) -> list[str]:
    """List the local and remote-tracking tips of the default branch, except `reviewed_branch` itself."""
    origin_head = await repository.run_git_and_split(
        "symbolic-ref", "-q", "refs/remotes/origin/HEAD", allowed_exit_codes=(0, 1)
    )
    names = [configured_base, *(ref.removeprefix("refs/remotes/origin/") for ref in origin_head)]
    for name in filter(None, (*names, *_DEFAULT_BRANCH_NAMES)):
        refs = (f"refs/heads/{name}", f"refs/remotes/origin/{name}")
        if tips := {ref: oid for ref, oid in (await repository.find_refs(*refs)).items() if ref in refs}:
            return [oid for ref, oid in tips.items() if ref != f"refs/heads/{reviewed_branch}"]
    return []
