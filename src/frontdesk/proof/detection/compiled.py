"""Detects the commands of Rust, Go, Java, C and C++ projects, and of those that only have a test recipe."""

import re
from shlex import join

from frontdesk.proof.detection import tools
from frontdesk.proof.detection.jobs import ProjectJobs, expand_command
from frontdesk.proof.detection.project import Command, ProjectCommands, ProjectFiles
from frontdesk.proof.detection.readers.recipes import RECIPE_FILES, read_recipes
from frontdesk.proof.detection.steps import list_option_values, list_origins

_CMAKE_BUILD_DIRECTORY = "/tmp/cmake-build"
_CMAKE_TEST_OPTION = re.compile(r'(?i)\boption\s*\(\s*(\w*TEST(?:S|ING)?)\s+"[^"]*"\s*(?:OFF|NO|FALSE|0)?\s*\)')
_NEGATED_OR_SPECIAL_OPTION = re.compile(r"(?i)(^|_)(without|no|disable|skip|fuzz\w*|perf\w*|bench\w*|cuda|long|slow)_")


def detect_rust_commands(project: ProjectFiles, jobs: ProjectJobs) -> ProjectCommands | None:
    """Return the cargo commands for `project`, or None without a Cargo.toml."""
    if not project.has_any_file("Cargo.toml"):
        return None
    words = ["cargo", "test", *["--workspace"] * ("workspace" in project.read_manifest("Cargo.toml"))]
    origins = [project.get_path("Cargo.toml")]
    if tests := jobs.find_tests("rust", "Cargo.toml"):
        step = tests.steps[0]
        features = [name for name in list_option_values(step.arguments, "--features", "-F") if "$" not in name]
        words += [f"--features={','.join(features)}"] if features else []
        words += ["--all-features"] if "--all-features" in step.arguments else []
        origins = list_origins([step])
    # Building here caches the dependencies. A base that does not compile may be the bug to fix.
    return ProjectCommands(
        Command(
            f"cargo fetch && ({join(words)} --no-run || true)", project.list_existing_paths("Cargo.toml", "Cargo.lock")
        ),
        Command(f"{join(words)} --offline --no-fail-fast", origins),
        [jobs.build_command(step, step.words) for step, _ in jobs.list_linters("rust", "Cargo.toml")],
    )


def detect_go_commands(project: ProjectFiles, jobs: ProjectJobs) -> ProjectCommands | None:
    """Return the go commands for `project`, or None without a go.mod or go.work."""
    if not (manifest := project.find_first_file("go.work", "go.mod")):
        return None
    words, origins = ["go", "test"], [project.get_path(manifest)]
    if tests := jobs.find_tests("go", "go.mod"):
        tags = list_option_values(tests.steps[0].arguments, "-tags", "--tags")
        tags = [tag for tag in tags if "$" not in tag and not tools.count_special_words(tag)]
        words += [f"-tags={','.join(tags)}"] if tags else []
        origins = list_origins(tests.steps[:1])
    modules = re.findall(r"(?m)^\s*(?:use\s+)?(\.[\w./-]*)\s*(?://.*)?$", project.read_text("go.work")) or ["."]
    packages = [f"{module.rstrip('/')}/..." for module in modules]
    # Without a build cache, every run compiles the standard library. With `-exec=true`, no test binary runs.
    setup = f"({join([*words, '-cover', '-exec=true', *packages])} || true)"
    if project.has_any_file("go.sum", "go.work"):
        setup = f"go mod download && {setup}"
    return ProjectCommands(
        Command(setup, [project.get_path(manifest)]),
        Command(join([*words, *packages]), origins),
        [jobs.build_command(step, step.words) for step, _ in jobs.list_linters("go", "go.mod")],
    )


def detect_java_commands(project: ProjectFiles, _: ProjectJobs) -> ProjectCommands | None:
    """Return the Maven or Gradle commands for `project`, or None if it uses neither."""
    gradle_files = (f"{name}.gradle{suffix}" for name in ("build", "settings") for suffix in ("", ".kts"))
    if not (manifest := project.find_first_file("pom.xml", *gradle_files)):
        return None
    # Both tools resolve their test runtime only when tests run, so the setup runs them once.
    if manifest == "pom.xml":
        program = "sh mvnw" if project.has_any_file("mvnw") else "mvn"
        warm_up, check = f"{program} -B -q test -Dmaven.test.failure.ignore", f"{program} -B -o --fail-at-end test"
        output_directory, junit = "target", "**/target/surefire-reports/*.xml"
    else:
        program = "bash gradlew" if project.has_any_file("gradlew") else "gradle"
        warm_up = f"{program} --no-daemon --continue test"
        check = f"{program} --no-daemon --offline --no-build-cache --continue cleanTest test"
        output_directory, junit = "build", "**/build/test-results/**/*.xml"
    clean = f"git clean -fdxq -- ':(glob)**/{output_directory}/**' ':(exclude,glob)**/node_modules/**'"
    origins = [project.get_path(manifest)]
    has_tests = bool(project.find_files(re.compile(r"(^|/)(src/)?\w*[tT]est/"), (".java", ".kt", ".groovy", ".scala")))
    return ProjectCommands(
        Command(f"{program} --version && ({warm_up} || true) && {clean}", origins),
        Command(check if has_tests else "", origins),
        junit=junit,
    )


def detect_native_check(project: ProjectFiles) -> Command:
    """Return the command that builds and tests a CMake, Meson or Autotools project, if it has tests."""
    text = re.sub(r"#.*", "", project.read_text("CMakeLists.txt"))
    if re.search(r"(?i)\benable_testing\s*\(|\binclude\s*\(\s*CTest\b", text):
        options = [name for name in _CMAKE_TEST_OPTION.findall(text) if not _NEGATED_OR_SPECIAL_OPTION.search(name)]
        configure = join(["cmake", "-S", ".", "-B", _CMAKE_BUILD_DIRECTORY, *(f"-D{name}=ON" for name in options)])
        return Command(
            f"{configure} && cmake --build {_CMAKE_BUILD_DIRECTORY} --parallel 4"
            f" && ctest --test-dir {_CMAKE_BUILD_DIRECTORY} --output-on-failure --no-tests=error",
            [project.get_path("CMakeLists.txt")],
        )
    has_tests = bool(project.find_files(re.compile(r"(^|/)tests?[/_.]"), (".c", ".cc", ".cpp")))
    # A test recipe beside meson.build needs no further build tool.
    has_recipe = has_tests and bool(detect_recipe_check(project, allow_known_runners=False).text)
    if has_tests and not has_recipe and project.has_any_file("meson.build"):
        return Command("meson setup /tmp/meson-build && meson test -C /tmp/meson-build", ["meson.build"])
    if has_tests and project.has_any_file("configure.ac") and project.has_any_file("Makefile.am"):
        return Command("autoreconf -i && ./configure && make check", ["configure.ac"])
    return Command()


def detect_recipe_check(project: ProjectFiles, *, allow_known_runners: bool) -> Command:
    """Return the Make target or just recipe that runs tests and publishes nothing, if there is one."""
    for program, file_names in RECIPE_FILES.items():
        recipes = read_recipes(project, program)
        for target in filter(recipes.__contains__, ("test", "tests", "check")):
            steps = expand_command(project, program, target)
            if any(map(tools.is_publishing, steps)) or not any(map(tools.may_run_tests, steps)):
                continue
            if allow_known_runners or not any(map(tools.is_test_runner, steps)):
                return Command(f"{program} {target}", project.list_existing_paths(*file_names)[:1])
    return Command()
