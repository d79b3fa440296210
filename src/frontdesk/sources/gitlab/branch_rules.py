"""Reads GitLab's merge checks, push rules, approval rules and protected branches."""

from fnmatch import fnmatchcase
from typing import Any

from frontdesk.sources.forge.branch_rules import BranchRules, fetch_if_permitted
from frontdesk.sources.forge.client import ForgeClient

_PROJECT_CONDITIONS = frozendict(
    only_allow_merge_if_pipeline_succeeds="a successful pipeline",
    only_allow_merge_if_all_discussions_are_resolved="resolved review threads",
    only_allow_merge_if_all_status_checks_passed="the external status checks",
)
DEVELOPER_ACCESS_LEVEL = 30


async def fetch_branch_rules(
    client: ForgeClient, repo: str, project_path: str, base: str, ticket_branch: str
) -> BranchRules:
    """Return the rules for merging into `base`, and for a Developer's push of `ticket_branch`."""
    rules, unreadable = BranchRules(), []

    async def fetch_resource(name: str, response_type: Any) -> Any:
        resource = await fetch_if_permitted(client, repo, f"{project_path}/{name}?per_page=100", response_type)
        if resource is None:
            unreadable.append(name)
        return resource

    project = await client.get(repo, project_path, dict[str, Any])
    rules.other_conditions += [condition for name, condition in _PROJECT_CONDITIONS.items() if project.get(name)]
    if project.get("merge_method") in ("ff", "rebase_merge"):
        rules.other_conditions.append("a branch that is up to date")
    push_rule = await fetch_resource("push_rule", dict[str, Any] | None) or {}
    rules.requires_signatures = bool(push_rule.get("reject_unsigned_commits"))
    rules.requires_sign_off = bool(push_rule.get("reject_non_dco_commits"))
    rules.branch_pattern = push_rule.get("branch_name_regex") or ""
    rules.email_pattern = push_rule.get("author_email_regex") or ""
    if pattern := push_rule.get("commit_message_regex"):
        rules.other_conditions.append(f"commit messages that match {pattern}")
    if push_rule.get("commit_committer_check") or push_rule.get("member_check"):
        rules.other_conditions.append("an `author` that is a verified address of the desk's account")
    for rule in await fetch_resource("approval_rules", list[dict[str, Any]]) or ():
        patterns = [branch["name"] for branch in rule.get("protected_branches") or ()] or ["*"]
        if rule.get("rule_type") != "report_approver" and any(fnmatchcase(base, pattern) for pattern in patterns):
            rules.approval_count = max(rules.approval_count, rule.get("approvals_required", 0))
    protections = await fetch_resource("protected_branches", list[dict[str, Any]]) or ()
    if any(rule.get("code_owner_approval_required") and fnmatchcase(base, rule["name"]) for rule in protections):
        rules.other_conditions.append("a code owner's review")
    # The most permissive of the matching rules applies.
    ticket_protections = [rule for rule in protections if fnmatchcase(ticket_branch, rule["name"])]
    rules.is_ticket_branch_restricted = bool(ticket_protections) and not any(
        level.get("access_level") == DEVELOPER_ACCESS_LEVEL or level.get("user_id") or level.get("group_id")
        for rule in ticket_protections
        for level in rule.get("push_access_levels") or ()
    )
    if unreadable:
        rules.unreadable = f"{', '.join(unreadable)} (not set, or not available to this plan or role)"
    return rules
