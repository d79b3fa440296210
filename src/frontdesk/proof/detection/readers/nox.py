"""Resolves nox sessions to the literal arguments of their `install` and `run` calls."""

from collections.abc import Iterator
from copy import replace
from shlex import quote
lazy import ast

from frontdesk.proof.detection.project import ProjectFiles
from frontdesk.proof.detection.steps import UNRESOLVED, Step
from frontdesk.proof.detection.tools import LINT_TASK, TEST_TASK


def expand_nox(step: Step, files: ProjectFiles) -> Iterator[Step]:
    """Yield the steps of the sessions that `step` names, or else of the test and lint sessions."""
    try:
        module = ast.parse(files.read_text("noxfile.py"))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return
    sessions = {
        _get_session_name(node): node
        for node in module.body
        if isinstance(node, ast.FunctionDef) and node.decorator_list and node.args.args
    }
    requested = {argument.partition("=")[2] or argument for argument in step.arguments}
    names = [name for name in sessions if any(word == name or word.startswith(f"{name}-") for word in requested)]
    for name in names or [name for name in sessions if TEST_TASK.fullmatch(name) or LINT_TASK.fullmatch(name)]:
        context = replace(step.enter_task("noxfile.py", name), scope=f"nox:{name}")
        yield from _expand_session(sessions[name], context)


def _get_session_name(function: ast.FunctionDef) -> str:
    keywords = (keyword for call in function.decorator_list if isinstance(call, ast.Call) for keyword in call.keywords)
    return next((_read_words(keyword.value)[0] for keyword in keywords if keyword.arg == "name"), function.name)


def _expand_session(function: ast.FunctionDef, context: Step) -> Iterator[Step]:
    top_level_calls = [node.value for node in function.body if isinstance(node, ast.Expr)]
    for call in sorted((node for node in ast.walk(function) if isinstance(node, ast.Call)), key=lambda n: n.lineno):
        match call.func:
            case ast.Attribute(value=ast.Name(id=receiver), attr=method) if receiver == function.args.args[0].arg:
                words = [word for argument in call.args for word in _read_words(argument)]
                step = replace(context, is_conditional=context.is_conditional or call not in top_level_calls)
                if method == "install":
                    yield step.build_install_step(*words)
                elif method in ("run", "run_install", "run_always") and words:
                    yield step.with_words(*map(quote, words))


def _read_words(node: ast.expr) -> list[str]:
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=[ast.Constant(value=str(prefix)), *_]):
            return [prefix + UNRESOLVED]
        case ast.Starred():
            return [f"--{UNRESOLVED}"]  # Unlike a positional word, this is not the value of the preceding option.
    return [UNRESOLVED]
