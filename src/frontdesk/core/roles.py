"""Inference of a Task's role from its label and text."""

import re
from typing import NamedTuple

from frontdesk.core.routes import Role

JOB_KIND_BY_ROLE: frozendict[Role, str] = frozendict(
    {"patch": "coding", "plan": "reasoning", "explore": "general", "router": "fast", "verify": "reasoning"}
)
"""The job kind under which each role's calls are scored and its feedback is recorded."""

_ROLE_BY_TAG: frozendict[str, Role] = frozendict(
    {
        "explore": "explore",
        "scout": "explore",
        "探索": "explore",
        "plan": "plan",
        "planner": "plan",
        "规划": "plan",
        "patch": "patch",
        "coder": "patch",
        "修补": "patch",
    }
)
_TAG_PATTERN = re.compile(
    r"\[(explore|scout|plan|planner|patch|coder)\]|【(探索|规划|修补)】|(探索|规划|修补)[:：]", re.IGNORECASE | re.ASCII
)
# With ASCII word boundaries, an English word also counts where it touches Chinese text.
_KEYWORD_PATTERN_BY_ROLE: frozendict[Role, re.Pattern[str]] = frozendict(
    {
        "patch": re.compile(r"\b(patch|implement|fix|refactor)\b|修补|修复|实现", re.IGNORECASE | re.ASCII),
        "explore": re.compile(
            r"\b(explore|investigate|audit|explain)\b|探索|排查|解释|不理解", re.IGNORECASE | re.ASCII
        ),
        "plan": re.compile(r"\b(plan|design)\b|架构|规划|方案|设计", re.IGNORECASE | re.ASCII),
    }
)


class InferredRole(NamedTuple):
    """The result of `infer_task_role`."""

    role: Role
    read_only: bool
    """Whether the editing tools are removed. Only a tag sets this, because a keyword is a heuristic."""


def infer_task_role(label: str, text: str) -> InferredRole:
    """Infer the role from a tag in `label` or `text`, else from keywords. Default: `patch`."""
    description = f"{label}\n{text}"
    if tag := _TAG_PATTERN.search(description):
        role = _ROLE_BY_TAG["".join(tag.groups("")).lower()]
        return InferredRole(role, read_only=role != "patch")
    for role, pattern in _KEYWORD_PATTERN_BY_ROLE.items():
        if pattern.search(description):
            return InferredRole(role, read_only=False)
    return InferredRole("patch", read_only=False)
