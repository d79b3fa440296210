"""Reads the runtime versions that a project requires and that its CI tests."""

import re
from collections.abc import Iterator, Sequence

from frontdesk.core.toolchains import RuntimeName, VersionRequirement
from frontdesk.proof.detection.project import ProjectFiles, as_text, list_strings
from frontdesk.proof.detection.steps import Job
from frontdesk.proof.detection.tools import is_test_runner

VERSION_FILES = (
    *(".python-version", ".nvmrc", ".node-version", ".tool-versions"),
    *("pyproject.toml", "setup.cfg", "setup.py", "package.json", "go.mod"),
)
_NODE_LTS_MAJORS = frozendict(
    {"erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
)


def list_version_requirements(project: ProjectFiles, ci_jobs: Sequence[Job]) -> Iterator[VersionRequirement]:
    """Yield the requirements of `project`. A version file overrides the range in a manifest."""
    python_range, python_file = _read_python_range(project)
    classifiers = list_strings(project.read_table("pyproject.toml", "project").get("classifiers"))
    classifier_text = " ".join([*classifiers, project.read_text("setup.cfg"), project.read_text("setup.py")])
    python_versions = _list_tested_versions(ci_jobs, "python") or re.findall(r"Python :: (3\.\d+)", classifier_text)
    if pin := _read_pin(project, "python", ".python-version"):
        yield pin
    elif python_range or (python_versions and python_file):
        yield VersionRequirement("python", python_range, project.get_path(python_file), tuple(python_versions))
    node_range = as_text(project.read_table("package.json", "engines").get("node"))
    node_versions = _list_tested_versions(ci_jobs, "node") if project.has_any_file("package.json") else []
    if pin := _read_pin(project, "node", ".nvmrc", ".node-version"):
        yield pin
    elif node_range or node_versions:
        yield VersionRequirement("node", node_range, project.get_path("package.json"), tuple(node_versions))
    if match := re.search(r"(?m)^go +(\d+\.\d+(\.\d+)?)", project.read_text("go.mod")):
        yield VersionRequirement("go", f">={match[1]}", project.get_path("go.mod"))


def _read_pin(project: ProjectFiles, runtime: RuntimeName, *file_names: str) -> VersionRequirement | None:
    texts = {name: re.sub(r"#.*", "", project.read_text(name)) for name in file_names}
    tool_line = re.search(rf"(?m)^{runtime}(?:js)?[ \t]+(.*)", project.read_text(".tool-versions"))
    for name, text in (texts | {".tool-versions": tool_line[1] if tool_line else ""}).items():
        word = "".join(text.lower().split()[:1])
        # Aliases such as `lts/*`, `system` or a virtual environment's name select no particular version.
        if match := re.fullmatch(r"(?:v|c?python[-@]?)?(\d+(\.\d+){0,2})(\.x)?", _NODE_LTS_MAJORS.get(word[4:], word)):
            return VersionRequirement(runtime, match[1], project.get_path(name))
    return None


def _read_python_range(project: ProjectFiles) -> tuple[str, str]:
    """Return the range, which may be empty, and the name of the project's manifest."""
    poetry_range = as_text(project.read_table("pyproject.toml", "tool", "poetry", "dependencies").get("python"))
    if text := as_text(project.read_table("pyproject.toml", "project").get("requires-python")) or poetry_range:
        return text, "pyproject.toml"
    for name in ("setup.cfg", "setup.py"):
        if match := re.search(r"""python_requires\s*=\s*["']?([<>=!~][\d<>=!~., *]+)""", project.read_text(name)):
            return match[1].strip(), name
    return "", project.find_first_file("pyproject.toml", "setup.py", "requirements.txt") or ""


def _list_tested_versions(jobs: Sequence[Job], runtime: RuntimeName) -> list[str]:
    test_jobs = [job for job in jobs if any(is_test_runner(step, runtime) for step in job.steps)] or jobs
    pattern = r"(3\.\d+)(\.[\dx]+)?" if runtime == "python" else r"v?(\d+)(\.[\dx]+)*"
    matches = (re.fullmatch(pattern, job.versions.get(runtime, "")) for job in test_jobs)
    return list(dict.fromkeys(match[1] for match in matches if match))
