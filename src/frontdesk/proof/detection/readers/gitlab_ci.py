"""Reads the jobs of `.gitlab-ci.yml`."""

import re
from collections.abc import Iterator
from shlex import quote
from typing import Any

from frontdesk.proof.detection.project import ProjectFiles, as_dict, as_list, as_text, list_strings
from frontdesk.proof.detection.readers.shell import parse_script
from frontdesk.proof.detection.steps import Job, Step
from frontdesk.proof.manifests import get_nested_value
lazy from frontdesk.proof.detection.readers.yaml_documents import read_yaml

_PIPELINE_PATH = ".gitlab-ci.yml"
_MAX_PARENTS = 20
_MAX_JOBS = 100


def find_pipeline_path(root: ProjectFiles) -> str:
    """Return the path of the pipeline in its actual letter case, or the standard path if there is none."""
    if root.has_any_file(_PIPELINE_PATH):
        return _PIPELINE_PATH
    return min((path for path in root.paths if path.lower() == _PIPELINE_PATH), default=_PIPELINE_PATH)


def read_pipeline(files: ProjectFiles) -> Iterator[Job]:
    """Yield the jobs that are neither templates, manual nor deployments."""
    if not files.has_any_file(path := find_pipeline_path(files)):
        return
    pipeline = read_yaml(files, path)
    defaults = {name: pipeline[name] for name in ("image", "before_script") if name in pipeline}
    for name in list(pipeline)[:_MAX_JOBS]:
        job = defaults | as_dict(pipeline.get("default")) | _merge_parents(pipeline, as_dict(pipeline[name]))
        if name.startswith(".") or "script" not in job or "environment" in job or job.get("when") == "manual":
            continue
        matrix = next(map(as_dict, as_list(get_nested_value(job, "parallel", "matrix"))), {})
        variables = as_dict(pipeline.get("variables")) | as_dict(job.get("variables")) | matrix
        env = {key: quote(texts[-1]) for key, value in variables.items() if (texts := list_strings(value))}
        script = "\n".join(line for key in ("before_script", "script") for line in _list_lines(pipeline, job.get(key)))
        image = re.search(r"\b(python|node):(\d[\d.]*)", as_text(job.get("image")))
        yield Job(
            parse_script(script, Step(origins=(path,), env={} if "services" in job else env)),
            f"{name} {as_text(job.get('stage'))}" + " services" * ("services" in job),
            versions={image[1]: image[2]} if image else {},
        )


def _merge_parents(pipeline: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    """Return `job` with the keys that it inherits through `extends` and YAML's merge key."""
    merged: dict[str, Any] = {}
    pending = [job]
    for _ in range(_MAX_PARENTS):
        if not pending:
            break
        current = pending.pop()
        variables = as_dict(current.get("variables")) | as_dict(merged.get("variables"))
        merged = current | merged | {"variables": variables}
        parents = [pipeline.get(name) for name in list_strings(current.get("extends"))]
        pending += map(as_dict, [*parents, *as_list(current.get("<<"))])
    return merged


def _list_lines(pipeline: dict[str, Any], script: Any) -> Iterator[str]:
    for entry in as_list(script)[:100]:
        lines = list_strings(entry)
        # The parser drops the tag of `!reference [.template, script]`.
        referenced = get_nested_value(pipeline, *lines) if isinstance(entry, list) else None
        yield from list_strings(referenced or lines)[:100]
