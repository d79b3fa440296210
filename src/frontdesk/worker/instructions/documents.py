"""Parses the Markdown of an instruction, rule or skill file: its front matter, comments and imports."""

import re
from dataclasses import dataclass
from functools import cache

lazy import yaml
lazy from markdown_it import MarkdownIt

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n?^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD_LINE = re.compile(r"(?m)^([\w-]+):[ \t]*(.*(?:\n[ \t-].*)*)")
_MAX_FRONT_MATTER_CHARACTERS = 8_000
_IMPORT = re.compile(r"(?<!\S)@(\S+)")
_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
_GLOB = re.compile(r"(?:\{[^{}]*\}|[^,\n])+")


@dataclass(frozen=True)
class Document:
    """A Markdown file, split into its front matter and its body."""

    fields: dict[str, object]
    body: str

    def get_text_field(self, name: str) -> str:
        value = self.fields.get(name)
        return value.strip() if isinstance(value, str) else ""

    def list_globs(self, name: str) -> list[str]:
        """Return the globs in the field `name`, which is a list or a comma-separated string."""
        value = self.fields.get(name)
        texts = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
        globs = (glob.strip().removeprefix("- ").strip(" \"'") for text in texts for glob in _GLOB.findall(text))
        return [glob for glob in globs if glob]


def parse_document(text: str) -> Document:
    """Split `text` into its front matter, if it has one, and its body."""
    match = _FRONT_MATTER.match(text[:_MAX_FRONT_MATTER_CHARACTERS])
    if not match:
        return Document({}, text)
    try:
        # BaseLoader is safe: it constructs only strings, lists and mappings.
        fields = yaml.load(match[1], yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        # Other agents accept invalid YAML such as `description: Use for: releases` and `paths: **/*.ts`.
        fields = dict(_FIELD_LINE.findall(match[1]))
    return Document(fields, text[match.end() :].strip()) if isinstance(fields, dict) else Document({}, text)


def remove_comments(body: str) -> str:
    """Remove the block-level HTML comments of `body`, which are notes for its maintainers."""
    if "<!--" not in body:
        return body
    lines = [f"{line}\n" for line in body.split("\n")]
    for token in reversed(_create_parser().parse(body)):
        if token.type == "html_block" and token.map and token.content.lstrip().startswith("<!--"):
            block = slice(*token.map)
            remainder = _COMMENT.sub("", "".join(lines[block]))
            lines[block] = [remainder] if remainder.strip() else []
    return "".join(lines).strip()


def list_imports(body: str) -> list[str]:
    """List the paths that `body` imports with `@path`, outside code spans and code blocks."""
    if not _IMPORT.search(body):
        return []
    texts = (
        child.content
        for token in _create_parser().parse(body)
        for child in token.children or ()
        if child.type == "text"
    )
    return [path.partition("#")[0].rstrip(".,;:!?)*") for text in texts for path in _IMPORT.findall(text)]


@cache
def _create_parser() -> MarkdownIt:
    # Emphasis would split a path such as pkg/__init__.py into several tokens.
    return MarkdownIt().disable("emphasis")
