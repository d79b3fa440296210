"""Detects the commands of a JavaScript or TypeScript project."""

import posixpath
import re
from collections.abc import Sequence
from shlex import quote

from frontdesk.proof.detection import tools
from frontdesk.proof.detection.jobs import ProjectJobs, expand_command, join_commands
from frontdesk.proof.detection.project import Command, ProjectCommands, ProjectFiles, as_text
from frontdesk.proof.detection.steps import Step, list_origins, remove_options

_MANAGERS_BY_LOCK_FILE = frozendict(
    {
        "pnpm-lock.yaml": "pnpm",
        "yarn.lock": "yarn",
        "bun.lock": "bun",
        "bun.lockb": "bun",
        "package-lock.json": "npm",
        "npm-shrinkwrap.json": "npm",
    }
)
_EXEC_PREFIXES = frozendict({"npm": "npx", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bunx"})
_PNPM_MAJORS_BY_LOCK_VERSION = frozendict({"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8"})
_YARN_MAJORS_BY_LOCK_VERSION = frozendict({"4": "2", "5": "3", "6": "3"})
_NPM_FLAGS = ("--legacy-peer-deps", "--force", "--ignore-scripts")
_TEST_FILE = re.compile(r"(^|/)(tests?|__tests__)/|[./](test|spec)\.")
_BUILD_TASK = re.compile(r"(build|compile|generate|codegen)([:-].*)?")
_BUILD_TOOL = re.compile(r"(tsc|tsup|tsdown|tshy|rollup|babel|esbuild|unbuild|webpack|vite build)(?!.* --noEmit)( |$)")
_REPORT_FLAGS = r"--(coverage(\.\S+)?|bail|shard)"
_MAX_SAMPLED_TEST_FILES = 8


def list_detection_inputs(project: ProjectFiles) -> list[str]:
    """List the Node-specific files whose contents detection needs."""
    if not project.has_any_file("package.json"):
        return []
    return [".nycrc", ".nycrc.json", ".yarnrc.yml", "pnpm-lock.yaml", "yarn.lock", *_list_sample_tests(project)]


def detect_node_commands(project: ProjectFiles, jobs: ProjectJobs) -> ProjectCommands | None:
    """Return the commands for the project's package manager, or None without a package.json."""
    if not project.has_any_file("package.json"):
        return None
    manager, version = _detect_package_manager(project)
    tests = jobs.find_tests("node", "package.json")
    script_steps = expand_command(project, "npm", "test")
    job_steps = tests.job.steps if tests else script_steps
    test_steps = tests.steps if tests else list(filter(_may_be_test_script, script_steps))
    checks = []
    for test_step in test_steps:
        checks += _list_builds(project, jobs, manager, job_steps[: job_steps.index(test_step)], test_step)
        checks.append(_build_tool_command(jobs, manager, test_step))
    check = join_commands(checks)
    if (
        check.text
        and check.text == join_commands([_build_literal_command(jobs, manager, s) for s in script_steps]).text
    ):
        check = check._replace(text="bun run test" if manager == "bun" else f"{manager} test")
    return ProjectCommands(
        _build_setup(project, manager, version, [*job_steps, *jobs.list_setup_steps()]),
        check if check.text else _build_workspace_check(project, manager, version),
        [_build_tool_command(jobs, manager, step) for step, _ in jobs.list_linters("node", "package.json")],
    )


def is_workspace(project: ProjectFiles) -> bool:
    return bool(project.read_manifest("package.json").get("workspaces")) or project.has_any_file("pnpm-workspace.yaml")


def _detect_package_manager(project: ProjectFiles) -> tuple[str, str]:
    """Return the package manager and its version: the pinned one, or else the one that wrote the lock file."""
    managers = [manager for name, manager in _MANAGERS_BY_LOCK_FILE.items() if project.has_any_file(name)]
    declared = as_text(project.read_manifest("package.json").get("packageManager"))
    if (pin := re.match(r"(npm|pnpm|yarn|bun)@(\d[\w.-]*)", declared)) and (pin[1] in managers or not managers):
        return pin[1], pin[2]
    manager = managers[0] if managers else "pnpm" if project.has_any_file("pnpm-workspace.yaml") else "npm"
    if manager == "pnpm":
        match = re.search(r"lockfileVersion: '?([\d.]+)", project.read_text("pnpm-lock.yaml"))
        return manager, _PNPM_MAJORS_BY_LOCK_VERSION.get(match[1] if match else "", "10")
    if manager == "yarn" and (match := re.search(r"__metadata:\s+version: (\d+)", project.read_text("yarn.lock"))):
        return manager, _YARN_MAJORS_BY_LOCK_VERSION.get(match[1], "4")
    return manager, "1"


def _build_setup(project: ProjectFiles, manager: str, version: str, steps: Sequence[Step]) -> Command:
    lock_file = project.find_first_file(*(name for name, owner in _MANAGERS_BY_LOCK_FILE.items() if owner == manager))
    origins = [project.get_path(lock_file or "package.json")]
    if manager == "npm":
        manifest = project.read_manifest("package.json")
        if not any(manifest.get(key) for key in ("dependencies", "devDependencies", "workspaces")):
            return Command()
        installs = [step for step in steps if re.match(r"npm (ci|install|i)( -\S+)*$", step.text)]
        flags = [flag for flag in _NPM_FLAGS if any(flag in step.words for step in installs)]
        install = "npm ci --no-audit --no-fund" if lock_file else "npm install --no-audit --no-fund --no-package-lock"
        return Command(" ".join([install, *flags]), origins + list_origins(installs))
    package, install = f"{manager}@{version}", f"{manager} install" + " --frozen-lockfile" * bool(lock_file)
    if manager == "yarn" and version.partition(".")[0] != "1":
        configuration = project.read_text(".yarnrc.yml")
        # Yarn 1 delegates to a release in the repository. Later versions are published under another name.
        package = "yarn@1" if "yarnPath" in configuration else f"@yarnpkg/cli-dist@{version}"
        install = "yarn install --immutable" if lock_file else "yarn install --no-immutable"
        if "npmRegistryServer" not in configuration:
            install = f"YARN_NPM_REGISTRY_SERVER=$(cd / && npm config get registry) {install}"
    if manager == "bun":
        package = f"--allow-scripts=bun {package}"  # Its install script puts the binary in place.
    # Corepack's shims would download the package manager again in the offline sandbox.
    return Command(f"npm install -g --prefix ~/.local {package} && {install}", origins)


def _may_be_test_script(step: Step) -> bool:
    is_other_task = any(
        task in ("pretest", "posttest") or _BUILD_TASK.fullmatch(task) or tools.LINT_TASK.fullmatch(task)
        for task in step.tasks
    )
    return tools.may_run_tests(step) and not is_other_task and not _BUILD_TOOL.match(step.text)


def _list_builds(
    project: ProjectFiles, jobs: ProjectJobs, manager: str, steps: Sequence[Step], test_step: Step
) -> list[Command]:
    """List the builds among `steps` that the test script includes, and any other that the tests seem to import."""
    needs_build = _imports_build_output(project, test_step)
    builds = []
    for step in steps:
        is_in_test_script = bool(step.tasks) and step.tasks[0].removeprefix("pre") in test_step.tasks[:1]
        if step.directory != project.directory or not (is_in_test_script or needs_build) or tools.is_publishing(step):
            continue
        scripts = project.read_table("package.json", "scripts")
        if task := next((task for task in step.tasks if _BUILD_TASK.fullmatch(task) and task in scripts), None):
            builds.append(Command(f"{manager} run {quote(task)}", step.origins))
        elif _BUILD_TOOL.match(step.text):
            builds.append(_build_tool_command(jobs, manager, step))
    if (
        needs_build
        and not builds
        and not is_workspace(project)
        and "build" in project.read_table("package.json", "scripts")
    ):
        return [Command(f"{manager} run build", [project.get_path("package.json")])]
    return builds


def _imports_build_output(project: ProjectFiles, test_step: Step) -> bool:
    if is_workspace(project):
        return True
    manifest = project.read_manifest("package.json")
    # Jest and Vitest usually map the package's own name to its sources.
    package_name = None if re.search("jest|vitest", test_step.text) else manifest.get("name")
    for name in _list_sample_tests(project):
        for target in re.findall(r"""(?:from|require\(|import\()\s*["']([^"']+)""", project.read_text(name)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
            if target == package_name or path == ".":
                path = posixpath.normpath(as_text(manifest.get("main")))
            elif not target.startswith("."):
                continue
            directory = path.partition("/")[0]
            if directory in ("dist", "build", "lib") and not project.find_files(re.compile(f"^{directory}/"), ""):
                return True
    return False


def _list_sample_tests(project: ProjectFiles) -> list[str]:
    return project.find_files(_TEST_FILE, (".js", ".mjs", ".cjs", ".ts"))[:_MAX_SAMPLED_TEST_FILES]


def _build_tool_command(jobs: ProjectJobs, manager: str, step: Step) -> Command:
    # Unlike the flag of Jest and Vitest, bnt's `--coverage` takes a threshold.
    options = r"--coverage(-exclude)?" if step.program == "bnt" else ""
    words = remove_options(step.words, flags=_REPORT_FLAGS, options=options)
    return jobs.build_command(step, [*_get_exec_prefix(manager, step), *words])


def _build_literal_command(jobs: ProjectJobs, manager: str, step: Step) -> Command:
    """Return `step` with nothing removed, for comparison with the result of `_build_tool_command`."""
    wrapper = ["nyc"] if step.is_unwrapped else []
    return jobs.build_command(step, [*wrapper, *_get_exec_prefix(manager, step), *step.words])


def _get_exec_prefix(manager: str, step: Step) -> list[str]:
    if step.program == "node":
        return ["yarn"] if manager == "yarn" else []  # Plug'n'Play needs Yarn's loader.
    is_on_path = "/" in step.words[0] or step.program in (*_EXEC_PREFIXES, "bash", "sh")
    return [] if is_on_path else [_EXEC_PREFIXES[manager]]


def _build_workspace_check(project: ProjectFiles, manager: str, version: str) -> Command:
    """Return the command that runs the test script of every workspace member, if any has one."""
    manifests = project.find_files(re.compile("/package.json$"), "package.json") if is_workspace(project) else []
    members = [project.change_directory(project.get_path(name).removesuffix("package.json")) for name in manifests]
    if not any(any(map(_may_be_test_script, expand_command(member, "npm", "test"))) for member in members):
        return Command()
    commands = {
        "pnpm": "pnpm -r --no-bail test",
        "bun": "bun run --filter '*' test",
        "yarn": "yarn workspaces foreach -A run test" if version[0] >= "4" else "",
    }
    text = commands.get(manager) or "npm test --workspaces --if-present"
    return Command(text, project.list_existing_paths("pnpm-workspace.yaml", "package.json"))
