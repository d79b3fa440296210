"""Decides which instructions the model sees from the start, and which once it touches a path."""

import asyncio
import posixpath
from collections.abc import Iterable, Mapping, Sequence, Set

from frontdesk.core.events.worker import InstructionAdded
from frontdesk.core.ports.workspace import Workspace
from frontdesk.utils.globs import compile_globs
from frontdesk.utils.paths import iter_path_prefixes
from frontdesk.worker.instructions.discovery import DirectoryFiles, find_instruction_files
from frontdesk.worker.instructions.documents import Document, list_imports, parse_document, remove_comments
from frontdesk.worker.instructions.skills import MAX_SKILL_COUNT, render_skill_list
lazy from frontdesk.worker.tools.text_files import TextFile

_MAX_FILE_CHARACTERS = 32_000
_MAX_TOTAL_CHARACTERS = 96_000
_MAX_IMPORT_DEPTH = 5
_MAX_FILE_COUNT = 100


class RepositoryInstructions:
    """Loads the files in `files_by_directory` on demand. Those along `start_directory` apply from the start."""

    def __init__(
        self, workspace: Workspace, files_by_directory: Mapping[str, DirectoryFiles], start_directory: str = ""
    ) -> None:
        self._workspace, self._files_by_directory = workspace, files_by_directory
        self._initial_directories = self._list_directories([start_directory])
        self._documents: dict[str, Document] = {}

    @classmethod
    async def from_workspace(cls, workspace: Workspace, start_directory: str = "") -> RepositoryInstructions:
        return cls(workspace, await find_instruction_files(workspace), start_directory)

    async def load_root_instructions(self) -> str:
        """Return the text for the system prompt: the instructions and skills from the root to the start directory."""
        return await self._render_directories(self._initial_directories)

    async def load_nested_instructions(self, paths: Iterable[str], loaded_topics: Set[str]) -> list[InstructionAdded]:
        """Return the instructions that apply to `paths`, outermost first, except for `loaded_topics`."""
        if not self._files_by_directory:
            return []
        paths = [path for path in paths if not path.startswith("/")]
        instructions = []
        for directory in self._list_directories(paths):
            topic = f"{directory}/"
            if topic not in loaded_topics and directory not in self._initial_directories:
                instructions.append(InstructionAdded(await self._render_directories([directory]), topic=topic))
            for rule_path in self._files_by_directory[directory].rule_paths:
                if rule_path not in loaded_topics and await self._matches_rule(rule_path, directory, paths):
                    instructions.append(InstructionAdded(await self._render_files([rule_path]), topic=rule_path))
        return [instruction for instruction in instructions if instruction.text]

    def _list_directories(self, paths: Iterable[str]) -> list[str]:
        """List the directories along `paths` that have instruction files, outermost first."""
        directories = {""}
        for path in paths:
            directories.update(iter_path_prefixes(path))
        return sorted(directories & self._files_by_directory.keys())

    async def _render_directories(self, directories: Sequence[str]) -> str:
        paths, skill_paths = [], []
        for files in map(self._files_by_directory.__getitem__, directories):
            paths += files.instruction_paths
            paths += [path for path in files.rule_paths if not await self._list_rule_globs(path)]
            skill_paths += files.skill_paths
        listed_paths = skill_paths[:MAX_SKILL_COUNT]
        skills = dict(zip(listed_paths, await asyncio.gather(*map(self._load_document, listed_paths)), strict=True))
        skill_list = render_skill_list(skills, len(skill_paths) - len(listed_paths))
        return "\n\n".join(filter(None, (await self._render_files(paths), skill_list)))

    async def _list_rule_globs(self, rule_path: str) -> list[str]:
        """Return the globs that restrict the rule, or an empty list if it always applies."""
        rule = await self._load_document(rule_path)
        globs = rule.list_globs("paths") or rule.list_globs("applyTo")
        if "**" in globs:
            return []
        # Copilot applies a file without `applyTo` only when a person attaches it.
        return globs or (["!**"] if rule_path.endswith(".instructions.md") else [])

    async def _matches_rule(self, rule_path: str, directory: str, paths: Sequence[str]) -> bool:
        prefix = f"{directory}/" if directory else ""
        # As in .gitignore, a glob without a slash matches at any depth.
        globs = [
            glob if "/" in glob or "!" in glob else f"**/{glob}" for glob in await self._list_rule_globs(rule_path)
        ]
        relative_paths = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        return bool(globs) and any(map(compile_globs(globs), relative_paths))

    async def _render_files(self, paths: Sequence[str]) -> str:
        """Return the distinct contents of `paths` and of the files that they import, within the size limits."""
        paths_by_text: dict[str, str] = {}
        visited_paths: set[str] = set()

        async def add_file(path: str, depth: int) -> None:
            path = await self._workspace.resolve_base_path(path)
            if path in visited_paths or path not in self._workspace.list_base_paths():
                return
            if depth and len(visited_paths) >= _MAX_FILE_COUNT:
                return
            visited_paths.add(path)
            text = (await self._load_document(path)).body[:_MAX_TOTAL_CHARACTERS]
            imports = []
            if path.lower().endswith(".md"):
                text = remove_comments(text)
                imports = list_imports(text) if depth < _MAX_IMPORT_DEPTH else []
            if text and text.split() != [f"@{imported}" for imported in imports]:
                paths_by_text.setdefault(text, path)
            for imported in imports:
                await add_file(posixpath.normpath(posixpath.join(posixpath.dirname(path), imported)), depth + 1)

        for path in paths:
            await add_file(path, 0)
        sections, remaining = [], _MAX_TOTAL_CHARACTERS
        for text, path in paths_by_text.items():
            shown_text = text[: min(remaining, _MAX_FILE_CHARACTERS)]
            remaining -= len(shown_text)
            notice = "" if shown_text == text else f"\n[Cut. Read {path} for the rest.]"
            sections.append(f"The repository's {path}:\n{shown_text}{notice}")
        return "\n\n".join(sections)

    async def _load_document(self, path: str) -> Document:
        if path not in self._documents:
            content = await self._workspace.read_base_file(path) or b""
            is_markdown = path.lower().endswith(".md")
            text = TextFile.from_bytes(content).display_text.strip() if is_markdown or b"\0" not in content else ""
            self._documents[path] = parse_document(text) if is_markdown else Document({}, text)
        return self._documents[path]
