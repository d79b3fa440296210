"""Instruction, rule and skill files load as the agents that they were written for load them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.app import api
from frontdesk.testing.model import make_finish_turn
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.instructions.documents import list_imports, parse_document, remove_comments
from frontdesk.worker.instructions.skills import render_skill_list
from tests.support.cli import write_settings
from tests.support.repos import commit_files
from tests.support.workers import get_request_text


@pytest.fixture
def load_instructions(workspace_harness, repo):
    """Return a function that commits `files` and `links`, and gives the initial text and that added by `paths`."""

    async def load(files, paths=(), links=frozendict()):
        for link, target in links.items():
            (repo / link).parent.mkdir(parents=True, exist_ok=True)
            (repo / link).symlink_to(target)
        commit_files(repo, files)
        async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
            instructions = await RepositoryInstructions.from_workspace(workspace)
            nested = await instructions.load_nested_instructions(paths, set())
            assert not await instructions.load_nested_instructions(paths, {event.topic for event in nested})
            return await instructions.load_root_instructions(), [event.text.split("\n")[-1] for event in nested]

    return load


def list_loaded_paths(text):
    prefix = "The repository's "
    return [line.removeprefix(prefix)[:-1] for line in text.split("\n") if line.startswith(prefix)]


async def test_imports_are_relative_recursive_and_loaded_once(load_instructions):
    text, _ = await load_instructions(
        {
            ".claude/CLAUDE.md": "\ufeffFollow @../docs/style.md, but not `@../secret.md` or @/etc/hostname.\r\n",
            "docs/style.md": "Use tabs. @naming.md @../.claude/CLAUDE.md @../../outside.md",
            "docs/naming.md": "Use verbs.",
            "secret.md": "Not imported.",
        }
    )
    assert list_loaded_paths(text) == [".claude/CLAUDE.md", "docs/style.md", "docs/naming.md"]


async def test_imports_stop_at_depth_five_and_at_the_size_limit(load_instructions):
    files = {f"{depth}.md": f"@{depth + 1}.md {str(depth) * 40_000}" for depth in range(1, 8)}
    text, _ = await load_instructions(files | {"CLAUDE.md": "@1.md"})
    assert list_loaded_paths(text) == ["1.md", "2.md", "3.md", "4.md", "5.md"]
    assert len(text) < 97_000 and text.endswith("[Cut. Read 5.md for the rest.]")


async def test_file_names_of_other_agents_are_recognized(load_instructions):
    names = ["AGENTS.md", "AGENTS.override.md", "claude.md", ".github/copilot-instructions.md", "docs/agents.md"]
    text, nested = await load_instructions({name: f"From {name}" for name in names}, ["docs/index.md"])
    assert (list_loaded_paths(text), nested) == ([names[1], names[2], names[3]], [])


async def test_rules_load_when_their_paths_match(load_instructions):
    text, nested = await load_instructions(
        {
            ".claude/rules/always.md": "Always.",
            ".claude/rules/web/types.md": "---\npaths: **/*.{ts,tsx}\n---\nTypes.",
            ".claude/rules/sql.md": '---\npaths:\n  - "db/**"\n---\nSQL.',
            ".github/instructions/python.instructions.md": '---\napplyTo: "*.pyi,*.py"\n---\nPython.',
            ".github/instructions/manual.instructions.md": "Manual.",
            "web/.claude/rules/source.md": "---\npaths: src/**\n---\nSource.",
        },
        ["web/src/page.tsx", "pkg/a.py"],
    )
    assert (list_loaded_paths(text), nested) == ([".claude/rules/always.md"], ["Python.", "Types.", "Source."])


async def test_skills_are_listed_once_through_symlinked_directories(load_instructions):
    text, nested = await load_instructions(
        {"tools/release/SKILL.md": "---\ndescription: Release\n---", "web/.agents/skills/ui/skill.md": "# Build UI"},
        ["web/a.js"],
        {".claude/skills": "../tools", ".agents/skills/release": "../../tools/release"},
    )
    assert text.split("\n")[1:] == ["- .agents/skills/release/SKILL.md: Release"]
    assert nested == ["- web/.agents/skills/ui/skill.md: Build UI"]


@pytest.mark.parametrize(
    ("content", "expected_description"),
    [
        ("---\ndescription: Use for: releases\n  and tags\n---\nBody", "Use for: releases and tags"),
        ("---\ndescription: Release\nwhen_to_use: On Fridays\n---\nBody", "Release On Fridays"),
        ("---\nname: release\n---\nCut a release.\n\nMore", "Cut a release."),
        ("---\ndescription: " + "x" * 1_000 + "\n---", "x" * 1_000),
        ("---\ndescription: Deploy\ndisable-model-invocation: true\n---", ""),
    ],
    ids=["invalid YAML", "when_to_use", "no description", "long", "manual only"],
)
def test_skill_description_follows_front_matter(content, expected_description):
    assert render_skill_list({"path": parse_document(content)}, 0).partition("path: ")[2] == expected_description


def test_block_comments_are_removed_outside_code():
    code = "```html\n<!-- kept -->\n```"
    assert remove_comments(f"One\n<!-- note\n\n@old.md -->\n<!-- a --> Two\n{code}") == f"One\n Two\n{code}"


def test_imports_exclude_code_and_addresses():
    assert list_imports("@pkg/__init__.py, a@b.md, `@c.md` and @d.md#top.\n```\n@e.md\n```") == [
        "pkg/__init__.py",
        "d.md",
    ]


@given(st.lists(st.sampled_from(["---", "\n", "paths:", " ", "@a", "<!--", "-->", "`", "[", "*", "{", "- "])))
def test_parsing_only_removes_text(parts):
    text = "".join(parts)
    document = parse_document(text)
    assert document.body in text and len(remove_comments(document.body)) <= len(text)
    assert all(document.list_globs("paths"))


async def test_run_from_subdirectory_names_it_and_loads_its_instructions(home, model, repo, monkeypatch):
    commit_files(repo, {"pkg/AGENTS.md": "Use tabs.", "pkg/api/AGENTS.md": "Use verbs.", "web/AGENTS.md": "Use npm."})
    write_settings(home, model)
    monkeypatch.chdir(repo / "pkg/api")
    model.set_script([make_finish_turn("Yes.", "answer")])
    await api.run(api.Request("Is this documented?"))
    text = get_request_text(model.requests[0])
    assert list_loaded_paths(text) == ["pkg/AGENTS.md", "pkg/api/AGENTS.md"] and "directory 'pkg/api'" in text


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
async def test_instructions_and_skills_keep_their_text_when_not_utf8(load_instructions, encoding):
    files = {
        "AGENTS.md": "Write café.\r\n\r\n@style.md\r\n",
        "style.md": "Use tabs.",
        ".claude/skills/menu/SKILL.md": "---\r\ndescription: Publish the café menu\r\n---\r\n",
    }
    text, _ = await load_instructions({path: content.encode(encoding) for path, content in files.items()})
    assert "AGENTS.md:\nWrite café.\n" in text and "style.md:\nUse tabs." in text
    assert text.endswith("SKILL.md: Publish the café menu")
