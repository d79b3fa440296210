"""Splits shell scripts into steps."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import replace
from functools import cache

lazy import tree_sitter
lazy import tree_sitter_bash

from frontdesk.proof.detection.steps import Step, is_unresolved, unquote

_MAX_SCRIPT_CHARACTERS = 50_000
_CONDITIONAL_NODES = ("if_statement", "case_statement", "for_statement", "while_statement")


def parse_script(script: str, context: Step) -> list[Step]:
    """List the commands of `script`, tracking `cd` and variables from `context`.

    Conditions, function bodies, filters in a pipeline and fallbacks after `||` are omitted.
    """
    steps: list[Step] = []
    if len(script) <= _MAX_SCRIPT_CHARACTERS:
        tree = tree_sitter.Parser(_load_language()).parse(script.encode(errors="replace"))
        with suppress(RecursionError):
            _visit_node(tree.root_node, context, {}, steps)
    return steps


def parse_lines(lines: list[str], context: Step) -> Iterator[Step]:
    """Yield the commands of `lines`, each of which runs in a shell of its own."""
    for line in lines:
        yield from parse_script(line, context)


@cache
def _load_language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def _visit_node(node: tree_sitter.Node, context: Step, variables: dict[str, str], steps: list[Step]) -> Step:
    """Append the commands under `node` to `steps`, and return the context of the next command."""
    children = node.named_children
    match node.type:
        case "command":
            return _visit_command(node, context, variables, steps)
        case "variable_assignment":
            variables |= _read_assignments([node], context, variables)
            return context
        case "declaration_command":
            return context.with_env(_read_assignments(children, context, variables))
        case "function_definition" | "command_substitution" | "test_command":
            return context
        case "pipeline" | "redirected_statement":
            children = children[:1]
        case "list" if any(child.type == "||" for child in node.children):
            children = children[:1]
        case "if_statement" | "elif_clause" | "while_statement":
            children = children[1:]
    is_conditional = node.type in _CONDITIONAL_NODES
    inner_context = replace(context, is_conditional=True) if is_conditional else context
    for child in children:
        inner_context = _visit_node(child, inner_context, variables, steps)
    return context if is_conditional or node.type == "subshell" else inner_context


def _visit_command(node: tree_sitter.Node, context: Step, variables: dict[str, str], steps: list[Step]) -> Step:
    word_nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    words = [word for child in word_nodes for word in _expand_word(child, context, variables)]
    step = context.with_words(*words).with_env(_read_assignments(node.named_children, context, variables))
    if step.program in ("cd", "pushd"):
        # Scripts enter the repository's root through a variable or a substitution.
        path = "".join(step.arguments[:1])
        return context if "$" in path else context.with_directory(path)
    if words:
        steps.append(step)
    return context


def _read_assignments(nodes: list[tree_sitter.Node], context: Step, variables: dict[str, str]) -> dict[str, str]:
    texts = (_substitute(_get_text(node), context, variables) for node in nodes if node.type == "variable_assignment")
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def _expand_word(node: tree_sitter.Node, context: Step, variables: dict[str, str]) -> list[str]:
    text = _get_text(node)
    if node.type == "raw_string":
        return [text]
    expanded = _substitute(text, context, variables)
    return expanded.split() if re.fullmatch(r"\$\{?\w+\}?", text) else [expanded]


def _substitute(text: str, context: Step, variables: dict[str, str]) -> str:
    def get_value(match: re.Match[str]) -> str:
        value = {**context.env, **variables}.get(match[1] or match[3], match[2])
        return match[0] if value is None or is_unresolved(value) else unquote(value)

    return re.sub(r"\$\{(\w+)(?::?-([^{}]*))?\}|\$(\w+)", get_value, text)[:_MAX_SCRIPT_CHARACTERS]


def _get_text(node: tree_sitter.Node) -> str:
    return (node.text or b"").decode(errors="replace")
