"""Read-only checks of a forge Source for the `doctor` command."""

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.secrets import secret
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.sources.forge.adapter import ForgeAdapter
from frontdesk.sources.forge.branch_rules import build_rule_findings
from frontdesk.sources.forge.client import ForgeAccessError
from frontdesk.sources.forge.session import ForgeSession


async def diagnose_forge(session: ForgeSession) -> list[Finding]:
    """Check the credential, the settings and access to each configured repository."""
    subject, settings = f"Source {session.trigger_builder.source_name}", session.settings
    try:
        login = await session.adapter.get_login()
    except ForgeAccessError as error:
        return [Finding(subject, False, str(error), "Give the desk a valid credential: see docs/forges.md.")]
    except (TryLater, Refused) as error:
        return [Finding(subject, False, str(error), f"Check that `url` ({settings.url}) is the forge's URL.")]
    session.trigger_builder.identity = session.trigger_builder.identity or login
    findings = [Finding(subject, True, f"signed in as {login}, and answers to @{session.trigger_builder.mention_name}")]
    if not session.trigger_builder.is_desk_login(login):
        detail = f"`identity` is {settings.identity}, but the credential belongs to {login}"
        findings = [Finding(subject, False, detail, "Leave `identity` out. To choose the name, set `mention`.")]
    if not settings.allow:
        findings.append(Finding(subject, False, "`allow` is empty, so nobody can ask", 'List logins, or "@write".'))
    if settings.webhook_secret_env:
        try:
            secret(settings.webhook_secret_env)
        except UsageError as error:
            findings.append(Finding(subject, False, str(error), "Set it to the secret of the forge's webhook."))
    for repo in settings.repos:
        findings += await _diagnose_repository(session, repo)
    return findings


async def _diagnose_repository(session: ForgeSession, repo: str) -> list[Finding]:
    adapter = session.adapter
    try:
        base = await adapter.get_default_branch(repo)
        await adapter.list_changed_items(repo, adapter.client.get_server_time())
        await adapter.list_branch_pulls(repo, base, base)
        await adapter.list_checks(repo, base)
        missing_permissions = await adapter.check_write_permissions(repo)
    except (TryLater, Refused) as error:
        return [Finding(repo, False, str(error), "Check its name, and grant the permissions in docs/forges.md.")]
    return list(missing_permissions) or [
        Finding(repo, True, "issues, pull requests and CI can be read, and the desk may write")
    ]


async def diagnose_branch_rules(adapter: ForgeAdapter, repo: str, repo_settings: RepoSettings) -> list[Finding]:
    """Compare the rules of the base branch and of a Ticket's branch in `repo` with `repo_settings`."""
    subject, ticket_branch = f"Branch rules of {repo}", repo_settings.branch.format(ticket=1, slug="example")
    try:
        base = repo_settings.base or await adapter.get_default_branch(repo)
        rules = await adapter.fetch_branch_rules(repo, base, ticket_branch)
    except (TryLater, Refused) as error:
        return [Finding(subject, False, str(error), "Check the repository's `base`, and that the token can read it.")]
    return build_rule_findings(subject, rules, repo_settings, ticket_branch)
