"""Renders the list of a directory's skills, from which the model selects the ones to read."""

from collections.abc import Mapping

from frontdesk.utils.text import format_single_line
from frontdesk.worker.instructions.documents import Document

MAX_SKILL_COUNT = 200
_MAX_DESCRIPTION_CHARACTERS = 1_024
_TOTAL_DESCRIPTION_CHARACTERS = 16_000


def render_skill_list(skills_by_path: Mapping[str, Document], omitted_count: int) -> str:
    """Return one line for each distinct skill that a model may select. Descriptions shrink as their number grows."""
    paths_by_content: dict[tuple[str, str], str] = {}
    for path, skill in skills_by_path.items():
        if skill.get_text_field("disable-model-invocation").lower() != "true" and (description := _describe(skill)):
            paths_by_content.setdefault((description, skill.body), path)
    if not paths_by_content:
        return ""
    limit = min(_MAX_DESCRIPTION_CHARACTERS, _TOTAL_DESCRIPTION_CHARACTERS // len(paths_by_content))
    lines = [f"- {path}: {format_single_line(text, limit)}" for (text, _), path in paths_by_content.items()]
    if omitted_count:
        lines.append(f"- and {omitted_count:,} more SKILL.md files in the same directories")
    return "\n".join(["Skills. Read one when it fits the work:", *lines])


def _describe(skill: Document) -> str:
    description = skill.get_text_field("description") or skill.body.partition("\n\n")[0].lstrip("# ")
    return f"{description} {skill.get_text_field('when_to_use')}".strip()
