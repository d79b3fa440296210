# mypy: ignore-errors
"""A pytest plugin that is registered without PYTEST_PLUGINS, which is fatal where the module is not importable."""

import os

import pluggy

from . import session as reporting

hookimpl = pluggy.HookimplMarker("pytest")
_NO_TESTS_EXIT_CODE = 5


def patch_runner(config_module):
    """Register the plugins on each outermost configuration that `_pytest.config` creates."""
    original_get_config = config_module.get_config

    def get_config(*arguments, **options):
        config = original_get_config(*arguments, **options)
        is_xdist_worker = "PYTEST_XDIST_WORKER" in os.environ and reporting.is_child_of_owner()
        if is_xdist_worker or not reporting.is_nested_run():
            reporting.claim_ownership()
            config.add_cleanup(reporting.release_ownership)
            _register_plugins(config, is_xdist_worker)
        return config

    config_module.get_config = get_config


def _register_plugins(config, is_xdist_worker):
    config.pluginmanager.register(_IdentityPlugin())
    if not is_xdist_worker:
        config.pluginmanager.register(_ReportPlugin())
    selection = reporting.load_selection()
    if selection:
        has_pathlib_hooks = hasattr(config, "stash")  # pytest 7 and later.
        config.pluginmanager.register((_SelectionPlugin if has_pathlib_hooks else _LegacySelectionPlugin)(selection))


def _get_case_id(node):
    """Return the file, suite and name of `node`. Unlike its node ID, they do not depend on the root directory."""
    path = getattr(node, "path", None) or node.fspath
    names = []
    while "::" in node.nodeid and node.parent is not None:
        if node.name != "()":
            names.insert(0, reporting.normalize_name(node.name))
        node = node.parent
    return reporting.get_relative_path(path), "::".join(names[:-1]), "".join(names[-1:])


def _get_failure_message(report):
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return crash.message
    lines = str(report.longrepr).splitlines()
    return "\n".join([line[1:].strip() for line in lines if line.startswith("E  ")] or lines[-10:])


def _format_stack_trace(call):
    error = call.excinfo.value
    if type(error).__name__ == "CollectError":  # It wraps the ImportError or SyntaxError of a test module.
        error = error.__cause__ or error
    return reporting.format_stack_trace(error, error.__traceback__)


class _IdentityPlugin:
    """Attaches the case ID and the stack trace to each report, which xdist then sends to the controller."""

    @hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item, call):
        outcome = yield
        if outcome.excinfo is None:
            self._extend_report(outcome.get_result(), _get_case_id(item), call)

    @hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector):
        outcome = yield
        if outcome.excinfo is None:
            report = outcome.get_result()
            self._extend_report(report, (_get_case_id(collector)[0], "", ""), getattr(report, "call", None))

    def _extend_report(self, report, case_id, call):
        report.frontdesk_case_id = case_id
        if getattr(call, "excinfo", None) is not None:
            report.frontdesk_stack_trace = _format_stack_trace(call)


class _ReportPlugin:
    """Merges the setup, call and teardown reports of each test into one record."""

    def __init__(self):
        self._writer = None
        self._running_cases = {}
        self._finished_count = 0
        self._load_error_ids = set()

    @hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session):
        if not session.config.option.collectonly:
            self._writer = reporting.ReportWriter("pytest")

    def pytest_collectreport(self, report):
        case_id = tuple(self._get_reported_id(report))
        # With --doctest-modules, pytest collects each file twice.
        if self._writer and report.failed and case_id not in self._load_error_ids:
            self._load_error_ids.add(case_id)
            stack_trace = getattr(report, "frontdesk_stack_trace", "")
            self._writer.write_case(case_id, "load_error", _get_failure_message(report), stack_trace=stack_trace)
        elif self._writer and report.skipped:
            self._writer.write_case(case_id, "skipped")

    def pytest_runtest_logreport(self, report):
        if not self._writer:
            return
        key = (report.nodeid, id(getattr(report, "node", None)))
        case = self._running_cases.setdefault(key, {"outcome": "skipped", "message": "", "seconds": 0.0})
        case.setdefault("case_id", self._get_reported_id(report))
        is_subtest = hasattr(report, "context") and hasattr(report.context, "kwargs")
        if not is_subtest:
            case["seconds"] += getattr(report, "duration", 0.0)
        if report.failed:
            message = _get_failure_message(report)
            stack_trace = getattr(report, "frontdesk_stack_trace", "")
            case.update(outcome="failed", message=case["message"] or message)
            case.setdefault("stack_trace", stack_trace)
            if is_subtest:
                subtest_id = reporting.build_subtest_id(case["case_id"], report.head_line.partition(" ")[2])
                self._writer.write_case(subtest_id, "failed", message, stack_trace=stack_trace)
        elif report.when == "call" and report.passed and not is_subtest and case["outcome"] != "failed":
            case["outcome"] = "passed"
        if report.when not in ("setup", "call"):  # The teardown, or the crash of an xdist worker.
            self._writer.write_case(**self._running_cases.pop(key))
            self._finished_count += 1

    def pytest_sessionfinish(self, session, exitstatus):
        if self._writer:
            has_stopped_collection = self._load_error_ids and (session.shouldfail or session.shouldstop)
            self._writer.finish_report(
                exitstatus in (0, 1, _NO_TESTS_EXIT_CODE)
                and self._finished_count >= session.testscollected
                and not has_stopped_collection
            )

    def _get_reported_id(self, report):
        file, _, name = report.nodeid.partition("::")
        return getattr(report, "frontdesk_case_id", (file, "", name))


class _BaseSelectionPlugin:
    """Runs exactly the selected tests, regardless of failures in other selected tests."""

    def __init__(self, selection):
        self._selection = selection

    @hookimpl(tryfirst=True)
    def pytest_configure(self, config):
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self._selection.has_case(_get_case_id(item))]

    def pytest_sessionfinish(self, session):
        # The selected tests may belong to a later step of the command.
        if session.exitstatus == _NO_TESTS_EXIT_CODE:
            session.exitstatus = 0

    def _should_ignore_path(self, path):
        is_test_file = os.path.isfile(path) and os.path.basename(path) != "__init__.py"
        return True if is_test_file and not self._selection.has_file(reporting.get_relative_path(path)) else None


class _SelectionPlugin(_BaseSelectionPlugin):
    def pytest_ignore_collect(self, collection_path):
        return self._should_ignore_path(str(collection_path))


class _LegacySelectionPlugin(_BaseSelectionPlugin):
    def pytest_ignore_collect(self, path):
        return self._should_ignore_path(str(path))
