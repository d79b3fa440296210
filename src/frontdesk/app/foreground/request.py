"""Turns a request made on this machine into a Mandate. It needs no Gate and no Router."""

from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.app.foreground import start_point
from frontdesk.app.foreground.attachments import read_attachments
from frontdesk.app.foreground.start_point import StartPoint
from frontdesk.app.service.desk import Desk
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.i18n import detect_language
from frontdesk.core.intent import infer_purpose
from frontdesk.core.mandates import MAX_ATTEMPTS, TERMINAL_SOURCE, Mandate
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.secrets import strip_url_credentials
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.triggers import MAX_TEXT_BYTES, Thread, Trigger
from frontdesk.git.command import format_path
from frontdesk.git.local_checkout import LocalCheckout, get_author_identity, get_remote_url, inspect_checkout
from frontdesk.git.mirror import Mirror
from frontdesk.git.signing import CommitSigner
from frontdesk.runtime.locks import get_local_person
from frontdesk.workspace.signing import load_verified_signer, verify_signer
lazy from frontdesk.app.foreground.forge_lookup import fetch_issue_trigger, resolve_forge


@dataclass(frozen=True)
class Request:
    """A request for work. The fields correspond to the options of `frontdesk run`."""

    text: str = ""
    repo: str | None = None
    """A directory, or a name in the settings. Default: the current directory."""
    check: str | None = None
    paths: tuple[str, ...] = ()
    model: str | None = None
    max_steps: int | None = None
    max_cost: float | None = None
    plan: bool = False
    issue: str | None = None
    pr: bool = False
    base: str | None = None
    """The branch, tag or commit to start from."""
    include_uncommitted: bool = False
    attach: tuple[str | Path, ...] = ()
    """The paths of files for the Worker. `-` is standard input."""
    attempts: int = 1
    """The number of candidates to make in parallel."""


class RepositoryLocation(Struct, frozen=True):
    """A repository's name, URL and local checkout, if it has one."""

    name: str
    url: str
    checkout: LocalCheckout | None = None


class AuthorizedRequest(Struct, frozen=True):
    """A validated request, ready to become a Ticket."""

    mandate: Mandate
    notices: list[str]
    """Messages to show to the sender."""


async def authorize_request(desk: Desk, request: Request, *, sign_commits: bool = True) -> AuthorizedRequest:
    """Validate `request` and build its Mandate. Raises `UsageError` before anything is stored or spent.

    If `sign_commits` is false, no signing key is loaded and `commit.gpgsign` is ignored.
    """
    runtime, settings = desk.runtime, desk.runtime.settings
    validate_request(request)
    attachments = read_attachments(request.attach)
    issue = await fetch_issue_trigger(desk, request.issue) if request.issue else None
    location = await resolve_repository_location(desk, request, issue)
    if issue and issue.pull and (request.base or request.include_uncommitted):
        raise UsageError("Work on a pull request starts from its head. Omit --base and --include-uncommitted.")
    config_directory = location.checkout.root if location.checkout else runtime.home.root
    directory = format_path(location.checkout.directory) if location.checkout else ""
    author = await get_author_identity(config_directory)
    forge = None
    if request.pr:
        location, forge = await _resolve_forge_location(desk, location)
    if request.model:
        runtime.models.resolve_route(request.model)
    else:
        runtime.models.get_default_route()
    repo = settings.resolve_repo_settings(location.name, location.url)
    await runtime.sandboxes.verify_backend(repo)
    signer = await _load_request_signer(repo, config_directory, author) if sign_commits else None
    start = await _resolve_start_point(desk, request, location, author, signer)
    limits = settings.budget.limits
    text = "\n\n".join(filter(None, [issue.text if issue else "", request.text]))
    mandate = Mandate(
        sender=get_local_person(),
        thread=Thread(TERMINAL_SOURCE, f"run/{uuid4().hex}"),
        text=text,
        policy="asked with `frontdesk run` on the desk's own machine",
        repo=location.name,
        url=strip_url_credentials(location.url),
        limits=replace(limits, steps=request.max_steps or limits.steps, cost=request.max_cost or limits.cost),
        language=repo.language or detect_language(text),
        files=(*attachments, *(issue.files if issue else ())),
        base=start.branch,
        start=start.commit,
        uncommitted=start.uncommitted,
        directory=directory,
        author=author,
        signing_config_directory=str(config_directory) if signer and not repo.signing_key else None,
        forge=forge,
        paths=request.paths or ("**",),
        check=request.check,
        model=request.model,
        plan_first=request.plan,
        attempts=request.attempts,
    )
    if issue:
        mandate = replace(mandate, title=issue.title, link=issue.url, quotes=issue.quotes, pull=issue.pull)
        if issue.pull:
            purpose = infer_purpose(replace(issue, text=request.text))
            mandate = replace(mandate, base=issue.pull.base, start=None, purpose=purpose)
    return AuthorizedRequest(mandate, start.notices)


def validate_request(request: Request) -> None:
    """Raise `UsageError` if the text, limits, check or paths of `request` are invalid."""
    if not request.text.strip() and not request.issue:
        raise UsageError('Say what to do, as in: frontdesk run "add(2, 3) gives -1"')
    try:
        size_bytes = len(request.text.encode())
    except UnicodeEncodeError:
        raise UsageError("The request is not UTF-8 text.") from None
    if size_bytes > MAX_TEXT_BYTES:
        raise UsageError(f"A request may hold at most {MAX_TEXT_BYTES // 1024} KiB of text.")
    for name, amount in (("--max-steps", request.max_steps), ("--max-cost", request.max_cost)):
        if amount is not None and not 0 < amount < 1e12:
            raise UsageError(f"{name} must be a number above 0 and below 1e12, not {amount}.")
    if type(request.attempts) is not int or not 1 <= request.attempts <= MAX_ATTEMPTS:
        raise UsageError(f"--attempts must be a whole number from 1 to {MAX_ATTEMPTS}, not {request.attempts!r}.")
    if request.check is not None and not request.check.strip():
        raise UsageError("--check needs a command.")
    if request.base is not None and (not request.base.strip() or not request.base.isprintable()):
        raise UsageError(f"--base needs a branch, tag or commit, not {request.base!r}.")
    if request.include_uncommitted and (request.base or request.pr):
        raise UsageError(
            "--include-uncommitted starts from your working tree, so it cannot go with "
            f"{'--pr' if request.pr else '--base'}. Omit one of them."
        )
    for glob in request.paths:
        if not glob or glob.startswith("/") or ".." in glob.split("/"):
            raise UsageError(f"--paths {glob!r}: give a glob relative to the repository's root, such as 'src/**'.")


async def resolve_repository_location(desk: Desk, request: Request, issue: Trigger | None) -> RepositoryLocation:
    """Resolve `request.repo`, else the repository of `issue`, else the current directory."""
    settings = desk.runtime.settings
    urls_by_name = {name: url for source in desk.sources.values() for name, url in source.repositories().items()}
    urls_by_name |= {name: repo.url for name, repo in settings.repos.items()}
    if issue and (forge := desk.sources.get(issue.thread.source)):
        # Another forge may have a repository of the same name.
        urls_by_name |= forge.repositories()
    name_or_path = request.repo or (issue.repo if issue else None) or "."
    if name_or_path in urls_by_name:
        return RepositoryLocation(
            settings.find_repo_name(urls_by_name[name_or_path]) or name_or_path, urls_by_name[name_or_path]
        )
    if not Path(name_or_path).expanduser().is_dir():
        hint = format_suggestion(name_or_path, urls_by_name)
        raise UsageError(f"{name_or_path} is neither a directory nor a repository in the settings{hint}.")
    checkout = await inspect_checkout(name_or_path)
    return RepositoryLocation(
        settings.find_repo_name(str(checkout.root)) or str(checkout.root), str(checkout.root), checkout
    )


async def _load_request_signer(repo: RepoSettings, config_directory: Path, author: str | None) -> CommitSigner | None:
    """Return the signer from `repo` or from the git config of `config_directory`. Raise `UsageError` if it fails."""
    if repo.signing_key:
        return await load_verified_signer(repo, repo.signing_key)
    if signer := await CommitSigner.from_git_config(config_directory):
        await verify_signer(signer, repo, author if author and "author" not in repo.model_fields_set else repo.author)
    return signer


async def _resolve_start_point(
    desk: Desk, request: Request, location: RepositoryLocation, author: str | None, signer: CommitSigner | None
) -> StartPoint:
    """Return where the work of `request` starts. Raise `UsageError` if its ref or working tree does not exist."""
    repo = desk.runtime.settings.resolve_repo_settings(location.name, location.url)
    checkout = location.checkout
    if not checkout and (request.base or request.include_uncommitted) and is_local_repository(location.url):
        checkout = await inspect_checkout(location.url.removeprefix("file://"))
    if request.include_uncommitted:
        if checkout is None:
            raise UsageError(f"--include-uncommitted needs a checkout, and {location.name} is remote. Add: --repo DIR")
        return await start_point.resolve_uncommitted_start(checkout, author or repo.author, signer)
    if checkout:
        return await start_point.resolve_local_start(checkout, request.base)
    if request.base:
        mirror = Mirror(desk.runtime.home, repo.url, desk.get_git_credential)
        return await start_point.resolve_remote_start(mirror, request.base, requires_branch=request.pr)
    notices = [f"Starting from the base branch of {location.url}, not from local commits."] if request.pr else []
    return StartPoint(repo.base, notices=notices)


async def _resolve_forge_location(desk: Desk, location: RepositoryLocation) -> tuple[RepositoryLocation, str]:
    """Return the forge location that corresponds to `location`, and the name of its Source."""
    url = await get_remote_url(location.checkout.root) if location.checkout else location.url
    if url is None:
        raise UsageError(f"--pr needs a forge, and {location.url} has no remote named origin.")
    forge, name, url = resolve_forge(desk, url)
    return RepositoryLocation(desk.runtime.settings.find_repo_name(url) or name, url), forge
