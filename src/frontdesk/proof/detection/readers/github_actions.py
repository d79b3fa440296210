"""Reads GitHub Actions workflows, including matrices, working directories and variables."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping
from copy import replace
from shlex import quote
from typing import Any

from frontdesk.proof.detection.project import ProjectFiles, as_dict, as_list, as_text, list_strings
from frontdesk.proof.detection.readers.shell import parse_script
from frontdesk.proof.detection.steps import UNRESOLVED, Job, Step
from frontdesk.proof.manifests import get_nested_value
lazy from frontdesk.proof.detection.readers.yaml_documents import read_yaml

WORKFLOW_PATH = re.compile(r"^\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml$", re.IGNORECASE)
_CHANGE_EVENTS = {"push", "pull_request", "merge_group", "workflow_call"}
_OTHER_SYSTEM = re.compile(r"(?i)windows|macos")
_MAX_COMBINATIONS = 24
_MAX_JOBS = 40
_MAX_STEPS = 60


def read_workflow(files: ProjectFiles, path: str) -> Iterator[Job]:
    """Yield a job for each Linux matrix combination in the workflow `path`, if it runs for changes."""
    workflow = read_yaml(files, path)
    is_setup_only = posixpath.basename(path).startswith("copilot-setup-steps.")
    if not (is_setup_only or _runs_for_changes(workflow.get("on"))):
        return
    for job_id, value in itertools.islice(as_dict(workflow.get("jobs")).items(), _MAX_JOBS):
        job = as_dict(value)
        if job.get("environment"):  # Only a deployment has one.
            continue
        for matrix in _list_combinations(as_dict(get_nested_value(job, "strategy", "matrix"))):
            values = {"matrix": matrix, "runner": {"os": "Linux"}, "github": {"workspace": "."}}
            if _OTHER_SYSTEM.search(_interpolate(job.get("runs-on"), values)):
                continue
            steps, versions = _read_steps(path, workflow, job, values)
            labels = [posixpath.basename(path), job_id, *list_strings(list(matrix.values()))]
            yield Job(steps, " ".join(labels + ["services"] * ("services" in job)), is_setup_only, versions)


def _runs_for_changes(triggers: Any) -> bool:
    events = set(triggers if isinstance(triggers, dict) else list_strings(triggers))
    push = as_dict(as_dict(triggers).get("push"))
    if "tags" in push and not push.keys() & {"branches", "branches-ignore"}:
        events.remove("push")
    return bool(events & _CHANGE_EVENTS)


def _list_combinations(matrix: dict[str, Any]) -> list[dict[str, Any]]:
    axes = {
        name: [value for value in values if not _OTHER_SYSTEM.search(as_text(value))] or values
        for name, values in matrix.items()
        if isinstance(values, list) and name not in ("include", "exclude")
    }
    products = itertools.islice(itertools.product(*axes.values()), 256) if axes else ()
    combinations = [dict(zip(axes, values, strict=True)) for values in products]
    for exclusion in map(as_dict, as_list(matrix.get("exclude"))):
        combinations = [entry for entry in combinations if not _has_values(entry, exclusion)]
    additions = []
    for inclusion in map(as_dict, as_list(matrix.get("include"))):
        shared_values = {name: value for name, value in inclusion.items() if name in axes}
        matches = [entry for entry in combinations if _has_values(entry, shared_values)]
        for entry in matches:
            entry |= inclusion
        additions += [] if matches else [inclusion]
    combinations += additions
    # Both ends are kept, since a list of versions may be in either order.
    half = _MAX_COMBINATIONS // 2
    return combinations[:half] + combinations[half:][-half:] or [{}]


def _has_values(combination: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return all(as_text(combination.get(name)) == as_text(value) for name, value in values.items())


def _read_steps(
    path: str, workflow: dict[str, Any], job: dict[str, Any], values: dict[str, Any]
) -> tuple[list[Step], dict[str, str]]:
    steps: list[Step] = []
    versions = {}
    for step in map(as_dict, as_list(job.get("steps"))[:_MAX_STEPS]):
        env: dict[str, str] = {}
        values["env"] = env
        for level in (workflow, job, step):
            env |= {name: _interpolate(value, values) for name, value in as_dict(level.get("env")).items()}
        condition = _evaluate(as_text(step.get("if", "true")).strip().removeprefix("${{").removesuffix("}}"), values)
        if condition in ("", "false"):
            continue
        for runtime in ("python", "node"):
            key, matrix = f"{runtime}-version", values["matrix"]
            if version := matrix.get(key) or matrix.get(runtime) or get_nested_value(step, "with", key):
                versions[runtime] = _interpolate(version, values)
        levels = [step, *(as_dict(get_nested_value(level, "defaults", "run")) for level in (job, workflow))]
        directory = next(filter(None, (level.get("working-directory") for level in levels)), ".")
        if not re.match(r"(ba)?sh\b", as_text(step.get("shell", "bash"))):
            continue
        # The variables of a job with services are the addresses of those services.
        quoted_env = {} if "services" in job else {name: quote(value) for name, value in env.items()}
        context = Step(origins=(path,), env=quoted_env).with_directory(_interpolate(directory, values))
        context = replace(context, is_conditional=condition == UNRESOLVED)
        steps += parse_script(_interpolate(step.get("run"), values), context)
    return steps, versions


def _interpolate(template: Any, values: Mapping[str, Any]) -> str:
    return re.sub(r"\$\{\{(.{0,500}?)\}\}", lambda match: _evaluate(match[1], values), as_text(template))[:50_000]


def _evaluate(expression: str, values: Mapping[str, Any]) -> str:
    """Evaluate literals, context values, comparisons, `&&` and `||`. Anything else is `UNRESOLVED`."""
    expression = expression.strip()
    if "(" in expression:
        return UNRESOLVED
    for operator, is_final_when_true in (("||", True), ("&&", False)):
        if operator in expression:
            for operand in expression.split(operator):
                value = _evaluate(operand, values)
                if value == UNRESOLVED or (value not in ("", "false")) == is_final_when_true:
                    break
            return value
    if len(parts := re.split(r"([=!]=)", expression)) == 3:
        left, right = _evaluate(parts[0], values), _evaluate(parts[2], values)
        is_true = (left.lower() == right.lower()) == (parts[1] == "==")
        return UNRESOLVED if UNRESOLVED in (left, right) else str(is_true).lower()
    if re.fullmatch(r"'[^']*'|[\d.]+|true|false", expression):
        return expression.strip("'")
    if re.fullmatch(r"matrix\.[\w.-]+", expression):
        value = as_text(get_nested_value(values, *expression.split(".")))
        return UNRESOLVED if "${{" in value else value
    return as_text(get_nested_value(values, *expression.split("."))) or UNRESOLVED
