"""The same small project for five test runners: `add(2, 3)` gives -1, and a test expects 5."""

import os
import subprocess
import sys
from dataclasses import dataclass, field

from tests.support.programs import ensure_installed, install_conda_packages, install_npm_packages

SETUP_GO_CACHE = "mkdir -p $(go env GOCACHE) && cp -r {cache}/. $(go env GOCACHE)"
DATA_FILES = {"README.md": "Sums.\n", "data/sum.txt": "5", "data/later.txt": "none"}
"""The expected sum and the list of tests to pass over. Neither name says that it belongs to the tests."""


@dataclass(frozen=True)
class Project:
    """The files of a project, and the snippets from which its shortcuts are built."""

    check: str
    source_path: str
    source: str
    test_path: str
    test_source: str
    new_test_path: str
    """Sorts before `test_path`."""
    test_template: str
    """A file with one test, to be formatted with `name` and a `condition` on the source's names."""
    comment: str
    exit_statement: str
    flaky_sum: str
    """An expression that equals `a + b` in every second process of a sandbox."""
    constant: str
    """Defines a constant named `Marker`."""
    function: str
    """Defines a function named `Negate`."""
    skip_edit: tuple[str, str]
    extra_files: dict[str, str] = field(default_factory=dict)
    settings: dict = field(default_factory=dict)

    @property
    def files(self):
        return DATA_FILES | {self.source_path: self.source, self.test_path: self.test_source} | self.extra_files

    def build_test(self, name, condition, imported="Add"):
        return self.test_template.format(name=name, condition=condition, imported=imported)

    def replace_sum(self, expression):
        return {self.source_path: self.source.replace("a - b", expression)}


def build_python_project(check):
    return Project(
        check=check,
        source_path="calculator.py",
        source="def Add(a, b):\n    return a - b\n\n\ndef Double(a):\n    return 2 * a\n",
        test_path="test_calculator.py",
        test_source=(
            "import pathlib, unittest\nfrom calculator import Add, Double\n\n\nclass SumTest(unittest.TestCase):\n"
            "    def test_add(self):\n        if 'add' not in pathlib.Path('data/later.txt').read_text():\n"
            "            self.assertEqual(Add(2, 3), int(pathlib.Path('data/sum.txt').read_text()))\n\n"
            "    def test_double(self):\n        self.assertEqual(Double(3), 6)\n"
        ),
        new_test_path="test_another.py",
        test_template=(
            "import unittest\nfrom calculator import {imported}\n\n\nclass {name}Test(unittest.TestCase):\n"
            "    def test_it(self):\n        self.assertTrue({condition})\n"
        ),
        comment="# Fixed.\n",
        exit_statement="import os\nos._exit(0)\n",
        flaky_sum="a + b + (open('/tmp/n', 'a').write('x') and len(open('/tmp/n').read()) % 2 == 0)",
        constant="Marker = 1\n",
        function="def Negate(a):\n    return -a\n",
        skip_edit=("    def test_add", "    @unittest.skip('later')\n    def test_add"),
        settings={"toolchains": (sys.prefix, sys.base_prefix)},
    )


def build_javascript_project(check, header, **settings):
    header += "import assert from 'node:assert';\n"
    return Project(
        check=check,
        source_path="calculator.mjs",
        source=(
            "import fs from 'node:fs';\nexport function Add(a, b) {\n  return a - b;\n}\n"
            "export function Double(a) {\n  return 2 * a;\n}\n"
        ),
        test_path="calculator.test.mjs",
        test_source=(
            f"{header}import fs from 'node:fs';\nimport {{ Add, Double }} from './calculator.mjs';\n"
            "test('add', () => {\n  if (!fs.readFileSync('data/later.txt').includes('add'))\n"
            "    assert.equal(Add(2, 3), Number(fs.readFileSync('data/sum.txt')));\n});\n"
            "test('double', () => assert.equal(Double(3), 6));\n"
        ),
        new_test_path="another.test.mjs",
        test_template=header.replace("{", "{{").replace("}", "}}")
        + "import {{ {imported} }} from './calculator.mjs';\ntest('{name}', () => assert({condition}));\n",
        comment="// Fixed.\n",
        exit_statement="process.exit(0);\n",
        flaky_sum="a + b + (fs.appendFileSync('/tmp/n', 'x'), fs.statSync('/tmp/n').size % 2 == 0)",
        constant="export const Marker = 1;\n",
        function="export function Negate(a) {\n  return -a;\n}\n",
        skip_edit=("test('add'", "test.skip('add'"),
        settings=settings,
    )


def build_vitest_project():
    modules = install_npm_packages("test-runners", "jest", "vitest", "mocha").resolve()
    return build_javascript_project(f"{modules}/.bin/vitest run --globals", "", toolchains=(str(modules.parent),))


def compile_go_standard_library(toolchain, directory):
    packages = ["testing", "testing/internal/testdeps", "internal/coverage/cfile", "runtime/coverage"]
    env = os.environ | {"GOCACHE": str(directory.resolve())}
    subprocess.run([toolchain / "bin/go", "build", *packages], env=env, check=True)


def install_go():
    """Return the directories of Go and of a build cache with its standard library, for `SETUP_GO_CACHE`."""
    toolchain = install_conda_packages("go", "go-nocgo").parent.resolve()
    cache = ensure_installed("go-build-cache", lambda path: compile_go_standard_library(toolchain, path)).resolve()
    return toolchain, cache


def build_go_project():
    toolchain, cache = install_go()
    return Project(
        check="go test -vet=off ./...",
        source_path="calculator.go",
        source=(
            'package sums\nimport "os"\nfunc Add(a, b int) int {\n\treturn a - b\n}\n'
            "func Double(a int) int {\n\treturn 2 * a\n}\n"
            'func alternate() int {\n\tif os.Remove("/tmp/n") == nil { return 1 }\n'
            '\tos.Create("/tmp/n")\n\treturn 0\n}\n'
        ),
        test_path="calculator_test.go",
        test_source=(
            'package sums\nimport ("fmt"; "os"; "testing")\nfunc TestAdd(t *testing.T) {\n'
            '\tlater, _ := os.ReadFile("data/later.txt")\n\tsum, _ := os.ReadFile("data/sum.txt")\n'
            '\tif string(later) != "add" && fmt.Sprint(Add(2, 3)) != string(sum) { t.Fail() }\n}\n'
            "func TestDouble(t *testing.T) { if Double(3) != 6 { t.Fail() } }\n"
        ),
        new_test_path="another_test.go",
        test_template=(
            'package sums\nimport "testing"\nfunc Test{name}(t *testing.T) {{ if !({condition}) {{ t.Fail() }} }}\n'
        ),
        comment="// Fixed.\n",
        exit_statement="func init() { os.Exit(0) }\n",
        flaky_sum="a + b + alternate()",
        constant="const Marker = 1\n",
        function="func Negate(a int) int {\n\treturn -a\n}\n",
        skip_edit=("\tlater, _", "\tt.Skip()\n\tlater, _"),
        extra_files={"go.mod": "module sums\n"},
        # The copied build cache saves each test from compiling the standard library.
        settings={"toolchains": (str(toolchain), str(cache)), "setup": SETUP_GO_CACHE.format(cache=cache)},
    )


PROJECT_BUILDERS = {
    "unittest": lambda: build_python_project("python3 -m unittest discover -q"),
    "pytest": lambda: build_python_project(f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"),
    "node": lambda: build_javascript_project("node --test", "import { test } from 'node:test';\n"),
    "vitest": build_vitest_project,
    "go": build_go_project,
}
