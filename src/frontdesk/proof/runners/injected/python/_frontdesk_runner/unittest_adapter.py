# mypy: ignore-errors
"""Observes the result object of the outermost `unittest` suite. Django's runner uses the same interfaces."""

import os
import sys
import time
import traceback
from collections import Counter
from functools import lru_cache
from itertools import groupby

from . import session as reporting

__unittest = True  # Makes unittest omit this module's frames from tracebacks.
_START_DIRECTORY = os.getcwd()


def patch_runner(suite_module):
    """Wrap `BaseTestSuite.__call__`, through which every runner starts its suite."""
    original_call = suite_module.BaseTestSuite.__call__

    def call_suite(suite, *arguments, **options):
        if not arguments or reporting.is_nested_run():
            return original_call(suite, *arguments, **options)
        reporting.claim_ownership()
        try:
            recorder = _start_recording(suite, arguments[0])
            return_value = original_call(suite, *arguments, **options)
            recorder.finish_report()
            return return_value
        finally:
            reporting.release_ownership()

    suite_module.BaseTestSuite.__call__ = call_suite


def _start_recording(suite, result):
    selection = reporting.load_selection()
    if selection:
        _filter_suite(suite, selection)
        result.failfast = suite.failfast = False
        # The selected tests may belong to a later step of the command.
        if "unittest.main" in sys.modules:
            sys.modules["unittest.main"]._NO_TESTS_EXITCODE = 0
    return _ResultRecorder(suite, result)


def _get_children(test):
    """Return the mutable list of the members of `test`, or None if it is not a suite."""
    if not isinstance(test, sys.modules["unittest.suite"].BaseTestSuite):
        return None
    return getattr(test, "subsuites", test._tests)  # Django's ParallelTestSuite has `subsuites`.


def _iterate_tests(test):
    children = _get_children(test)
    if children is None:
        yield test
    else:
        for child in filter(None, children):
            yield from _iterate_tests(child)


def list_case_ids(suite):
    return [_get_case_id(test) for test in _iterate_tests(suite)]


def _filter_suite(test, selection):
    """Remove the unselected tests under `test`, and return whether any remains."""
    children = _get_children(test)
    if children is None:
        case_id = _get_case_id(test)
        return selection.has_case(case_id) or (not case_id[2] and selection.has_file(case_id[0]))
    children[:] = [child for child in children if _filter_suite(child, selection)]
    return bool(children)


@lru_cache(maxsize=None)
def _get_report_file(path):
    """Return `path`, which may be relative to the initial working directory, as the file of a case ID."""
    return reporting.get_relative_path(os.path.join(_START_DIRECTORY, path))


def _get_module_file(name):
    """Return the file of the module `name`, even if its import failed."""
    path = getattr(sys.modules.get(name), "__file__", None)
    if not path:
        stems = (os.path.join(_START_DIRECTORY, entry, *name.split(".")) for entry in sys.path)
        candidates = (stem + suffix for stem in stems for suffix in (".py", "/__init__.py"))
        path = next(filter(os.path.isfile, candidates), None)
    return _get_report_file(path) if path else name


def _is_loader_placeholder(test):
    return type(test).__module__ == "unittest.loader"


def _get_case_id(test):
    test_class = type(test)
    if _is_loader_placeholder(test):
        return _get_module_file(test._testMethodName), "", ""
    if hasattr(test, "_dt_test"):
        return _get_report_file(test._dt_test.filename or ""), "doctest", test._dt_test.name
    if hasattr(test, "_testFunc"):
        return _get_module_file(test._testFunc.__module__), "", test.id()
    name = test.id() if hasattr(test, "id") else getattr(test, "__name__", test_class.__name__)
    prefix = f"{test_class.__module__}.{test_class.__qualname__}."
    name = name[len(prefix) :] if name.startswith(prefix) else name
    return _get_module_file(test_class.__module__), test_class.__qualname__, reporting.normalize_name(name)


def _format_error(error):
    try:
        return "".join(traceback.format_exception_only(error[0], error[1])).strip()
    except Exception:
        return "The exception cannot be formatted."


class _ResultRecorder:
    """Writes a record for each test that is reported to `result`."""

    def __init__(self, suite, result):
        self._result = result
        self._writer = reporting.ReportWriter("django" if "django.test.runner" in sys.modules else "unittest")
        self._get_time = time.perf_counter
        self._pending_counts = Counter()
        self._ids_by_scope = {}
        self._running_cases = {}
        self._original_attributes = dict(vars(result))
        self._observed_methods = []
        for test_class, tests in groupby(_iterate_tests(suite), type):
            case_ids = list(map(_get_case_id, tests))
            self._pending_counts.update(case_ids)
            for scope in (test_class.__module__, f"{test_class.__module__}.{test_class.__qualname__}"):
                self._ids_by_scope.setdefault(scope, []).extend(case_ids)
        self._observe_method("startTest", self._start_case)
        self._observe_method("stopTest", self._stop_case)
        self._observe_method("addSuccess", lambda test: self._set_outcome(test, "passed"))
        self._observe_method("addFailure", self._add_failure)
        self._observe_method("addError", self._add_failure)
        self._observe_method("addSubTest", self._add_subtest)
        self._observe_method("addSkip", lambda test, reason: self._set_outcome(test, "skipped"))
        self._observe_method("addExpectedFailure", lambda test, error: self._set_outcome(test, "skipped"))
        self._observe_method(
            "addUnexpectedSuccess", lambda test: self._set_outcome(test, "failed", "Unexpected success")
        )

    def finish_report(self):
        for name in self._observed_methods:
            delattr(self._result, name)
            if name in self._original_attributes:
                setattr(self._result, name, self._original_attributes[name])
        self._writer.finish_report(not any(count > 0 for count in self._pending_counts.values()))

    def _observe_method(self, name, callback):
        original_method = getattr(self._result, name, None)
        if original_method is None:
            return

        def call_method(*arguments, **options):
            try:
                callback(*arguments, *options.values())
            except Exception:  # The test stays pending, so the report is incomplete.
                pass
            return original_method(*arguments, **options)

        setattr(self._result, name, call_method)
        self._observed_methods.append(name)

    def _start_case(self, test):
        # A test for which no outcome is reported has not passed.
        self._running_cases[id(test)] = [_get_case_id(test), "skipped", "", "", self._get_time()]

    def _stop_case(self, test):
        case_id, outcome, message, stack_trace, start_time = self._running_cases.pop(id(test))
        if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self._write_case(case_id, outcome, message, stack_trace, self._get_time() - start_time)

    def _write_case(self, case_id, outcome, message, stack_trace, seconds=0.0):
        self._pending_counts[case_id] -= 1
        self._writer.write_case(case_id, outcome, message, seconds, stack_trace)

    def _set_outcome(self, test, outcome, message="", stack_trace=""):
        case = self._running_cases.get(id(test))
        if case is not None:
            if case[1] != "failed":
                case[1:4] = outcome, message, stack_trace
        elif type(test).__name__ == "_ErrorHolder":
            self._add_fixture_outcome(test.description, outcome, message, stack_trace)
        elif type(test).__name__ != "_SubTest":  # Python 3.12.1 reports a skip without `startTest`.
            self._write_case(_get_case_id(test), outcome, message, stack_trace)

    def _add_fixture_outcome(self, description, outcome, message, stack_trace):
        """Record a class or module fixture's outcome. `description` is like `setUpClass (module.Class)`."""
        fixture_name, _, scope = description.rstrip(")").partition(" (")
        case_ids = self._ids_by_scope.get(scope, [])
        if fixture_name.startswith("setUp") and case_ids:
            for case_id in case_ids:
                if self._pending_counts[case_id] > 0:
                    self._write_case(case_id, outcome, message, stack_trace)
        else:
            case_id = (case_ids[0][0] if case_ids else "", f"{scope}::{fixture_name}", "")
            self._writer.write_case(case_id, outcome, message, stack_trace=stack_trace)

    def _add_failure(self, test, error):
        if _is_loader_placeholder(test):  # The message is a traceback, whose last line has the cause.
            text = _format_error(error)
            self._set_outcome(test, "load_error", text.splitlines()[-1], text)
        else:
            self._set_outcome(test, "failed", _format_error(error), reporting.format_stack_trace(*error[1:]))

    def _add_subtest(self, test, subtest, error):
        if error is not None:
            self._add_failure(test, error)
            subtest_id = reporting.build_subtest_id(_get_case_id(test), subtest._subDescription())
            stack_trace = reporting.format_stack_trace(*error[1:])
            self._writer.write_case(subtest_id, "failed", _format_error(error), stack_trace=stack_trace)
