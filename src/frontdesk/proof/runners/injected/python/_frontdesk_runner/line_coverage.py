# mypy: ignore-errors
"""Records which of the requested statements run, at a cost that does not depend on the rest of the suite.

Python 3.12 and later use `sys.monitoring`. Older versions get a probe before each requested statement at import,
because a trace function slows down every call and would displace the project's own coverage.py.
"""

import os
import sys

from . import CHECKOUT_PREFIX, RUN_DIRECTORY

_PROBE_NAME = "__frontdesk_executed__"
_MONITORING_TOOL_ID = 4  # Not reserved for debuggers, coverage tools, profilers or optimizers.
_targets_by_path = {}


def start_coverage():
    """Start measuring the Python files in coverage.tsv, if there are any."""
    try:
        with open(RUN_DIRECTORY + "/coverage.tsv", encoding="utf-8") as file:
            rows = [row.rstrip("\n").split("\t") for row in file]
    except OSError:
        return
    for lines, path in rows:
        if path.endswith(".py"):
            _targets_by_path[CHECKOUT_PREFIX + path] = _Target(path, {int(line) for line in lines.split(",")})
    if _targets_by_path and hasattr(sys, "monitoring"):
        _start_monitoring()
    elif _targets_by_path and sys.version_info >= (3, 8):
        _install_probe_loader()


def declare_unloaded_files():
    """Report the lines of every target as executable, so that a file that no test imports is uncovered."""
    if hasattr(sys, "monitoring") and sys.monitoring.get_tool(_MONITORING_TOOL_ID) == __name__:
        for target in _targets_by_path.values():
            target.analyze_source()


class _Target:
    """A file with requested lines."""

    def __init__(self, path, lines):
        self.path = path
        self.lines = lines
        self.pending_lines = None
        """Maps each line of a requested statement that has not run yet to that statement's requested lines."""
        self.function_names_by_line = {}
        """The functions whose body is on the line of their `def`. Defining one does not cover that line."""

    def analyze_source(self):
        if self.pending_lines is not None:
            return
        self.pending_lines = {}
        try:
            statements = _list_statements(self.parse_source())
        except Exception:  # The coverage of an unreadable file is unknown.
            return
        for node, own_lines in statements.items():
            if _has_inline_body(node):
                self.function_names_by_line[node.lineno] = node.name
            requested_lines = sorted(self.lines.intersection(own_lines))
            if requested_lines:
                self.pending_lines.update(dict.fromkeys(own_lines, requested_lines))
        self._write_lines("executable", sorted(self.lines.intersection(self.pending_lines)))

    def parse_source(self):
        import ast
        import warnings

        with open(CHECKOUT_PREFIX + self.path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read())

    def record_line(self, line):
        lines = self.pending_lines.pop(line, None)
        if lines:
            self._write_lines("executed", lines)

    def _write_lines(self, field, lines):
        import posix  # Unlike `os`, tests rarely mock it.

        escaped_path = self.path.replace("\\", "\\\\").replace('"', '\\"')
        record = f'{{"type":"coverage","file":"{escaped_path}","{field}":{lines}}}\n'
        try:
            flags = posix.O_WRONLY | posix.O_APPEND | posix.O_CREAT
            descriptor = posix.open(RUN_DIRECTORY + "/output/python-coverage.jsonl", flags, 0o666)
            try:
                posix.write(descriptor, record.encode())
            finally:
                posix.close(descriptor)
        except OSError:
            pass


def _is_executable_statement(node):
    import ast

    if not isinstance(node, ast.stmt) or isinstance(node, (ast.Global, ast.Nonlocal)):
        return False
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    return not (is_docstring or is_declaration or getattr(node, "module", None) == "__future__")


def _has_inline_body(node):
    """Return whether `node` is a function with an executable statement on the line of its `def`."""
    import ast

    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    return is_function and any(child.lineno == node.lineno and _is_executable_statement(child) for child in node.body)


def _list_statements(tree):
    """Return the lines of each executable statement in `tree`, without those of the statements that it contains."""
    import ast

    statements = {}
    for node in filter(_is_executable_statement, ast.walk(tree)):
        first_line = min(child.lineno for child in [node, *getattr(node, "decorator_list", [])])
        body = getattr(node, "body", None) or [case.pattern for case in getattr(node, "cases", [])]
        if _has_inline_body(node):
            statements[node] = range(first_line, node.lineno)
        elif body:
            body_line = min(child.lineno for child in [body[0], *getattr(body[0], "decorator_list", [])])
            statements[node] = range(first_line, max(body_line, node.lineno + 1))
        else:
            statements[node] = range(first_line, node.end_lineno + 1)
    return statements


def _start_monitoring():
    monitoring, get_absolute_path = sys.monitoring, os.path.abspath
    targets_by_filename = {}

    def handle_start(code, _offset):
        filename = code.co_filename
        if filename not in targets_by_filename:
            try:
                targets_by_filename[filename] = _targets_by_path.get(get_absolute_path(filename))
            except OSError:  # The working directory was deleted.
                targets_by_filename[filename] = None
        target = targets_by_filename[filename]
        if target:
            target.analyze_source()
            monitoring.set_local_events(_MONITORING_TOOL_ID, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def handle_line(code, line):
        target = targets_by_filename.get(code.co_filename)
        if target and target.function_names_by_line.get(line, code.co_name) == code.co_name:
            target.record_line(line)
        return monitoring.DISABLE

    if monitoring.get_tool(_MONITORING_TOOL_ID) is None:
        monitoring.use_tool_id(_MONITORING_TOOL_ID, __name__)
        monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.PY_START, handle_start)
        monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.LINE, handle_line)
        monitoring.set_events(_MONITORING_TOOL_ID, monitoring.events.PY_START)


class _ProbeTable(dict):
    """Calls `record_line` at the first lookup of each key. Later lookups run no Python code."""

    def __init__(self):
        self.probes = []

    def __missing__(self, index):
        self[index] = None
        if index < len(self.probes):  # Code that another process pickled has that process's indexes.
            target, line = self.probes[index]
            target.record_line(line)


def _install_probe_loader():
    import builtins
    from importlib.machinery import SourceFileLoader

    table = _ProbeTable()
    setattr(builtins, _PROBE_NAME, table)
    original_get_code = SourceFileLoader.get_code

    def get_code(loader, name):
        target = _targets_by_path.get(os.path.normpath(loader.path))
        code = original_get_code(loader, name)
        # A JIT compiler that reads bytecode would reject a probe.
        if target is None or any("jit" in identifier or "numba" in identifier for identifier in code.co_names):
            return code
        try:
            return _compile_with_probes(target, code.co_filename, table)
        except Exception:
            return code

    SourceFileLoader.get_code = get_code


def _compile_with_probes(target, filename, table):
    import ast
    import warnings

    tree = target.parse_source()
    statements = _list_statements(tree)
    for parent in list(ast.walk(tree)):
        for field in ("body", "orelse", "finalbody"):
            children = getattr(parent, field, None)
            if not isinstance(children, list):
                continue
            instrumented_children = []
            for child in children:
                if not target.lines.isdisjoint(statements.get(child, ())):
                    probe = ast.parse(f"{_PROBE_NAME}[{len(table.probes)}]").body[0]
                    table.probes.append((target, statements[child][0]))
                    for node in ast.walk(probe):
                        ast.copy_location(node, child)
                    instrumented_children.append(probe)
                instrumented_children.append(child)
            children[:] = instrumented_children
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = compile(tree, filename, "exec", dont_inherit=True)
    target.analyze_source()
    return code
