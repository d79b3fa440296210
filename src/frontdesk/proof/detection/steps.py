"""The simple commands that a project's CI and task runners execute, and operations on their arguments."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from copy import replace

from msgspec import Struct

UNRESOLVED = "$UNRESOLVED"
"""Stands for a value that is only known when CI or a task runner runs."""
_VARIABLE = re.compile(r"\$(?!\(|\{?(?:PWD|HOME)\b)[\w{@*]")


class Step(Struct, frozen=True):
    """A simple command and its context. A step without `words` is a context for further steps."""

    words: tuple[str, ...] = ()
    """The program and its arguments, as shell source text."""
    directory: str = ""
    """The working directory: empty for the root, and otherwise ending with a slash."""
    env: Mapping[str, str] = frozendict()
    """Environment variables, with values as shell source text."""
    origins: tuple[str, ...] = ()
    """The files that led to this step, outermost first."""
    tasks: tuple[str, ...] = ()
    """The names of the scripts and targets that led to this step, outermost first."""
    scope: str = ""
    """The tox, nox or Hatch environment, which has dependencies of its own."""
    is_conditional: bool = False
    is_unwrapped: bool = False
    """Whether a coverage tool around the command was removed."""

    @property
    def program(self) -> str:
        return posixpath.basename(unquote(self.words[0])) if self.words else ""

    @property
    def arguments(self) -> list[str]:
        return [unquote(word) for word in self.words[1:]]

    @property
    def text(self) -> str:
        return " ".join((self.program, *self.arguments))

    def with_words(self, *words: str) -> Step:
        return replace(self, words=words)

    def with_directory(self, path: str) -> Step:
        """Return this step after `cd path`."""
        directory = posixpath.normpath(posixpath.join(self.directory, path))
        return replace(self, directory="" if directory == "." else f"{directory}/")

    def with_env(self, env: Mapping[str, str]) -> Step:
        return replace(self, env={**self.env, **env})

    def enter_task(self, file_name: str, task: str) -> Step:
        """Return the context of `task`, which `file_name` in the working directory defines."""
        origin = posixpath.normpath(self.directory + file_name)
        return replace(self, words=(), origins=(*self.origins, origin), tasks=(*self.tasks, task))

    def build_install_step(self, *arguments: str) -> Step:
        """Return the `pip install` equivalent of dependencies that a tool installs by itself."""
        return self.with_words("pip", "install", *map(shlex.quote, arguments))


class Job(Struct, frozen=True):
    """Steps that run in one environment."""

    steps: Sequence[Step]
    name: str = ""
    """Its workflow, name and matrix values, which tell a project's main tests from special ones."""
    is_setup_only: bool = False
    """Whether it prepares a development environment, so that its dependencies apply to every other job."""
    versions: Mapping[str, str] = frozendict()
    """The version that it installs of each runtime: "python" or "node"."""


def unquote(word: str) -> str:
    if not re.search(r"""["'\\]""", word):
        return word
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def is_unresolved(word: str) -> bool:
    return UNRESOLVED in word or bool(_VARIABLE.search(word) and not word.startswith("'"))


def list_option_values(arguments: Sequence[str], *names: str) -> list[str]:
    """List the values of the options `names`, given as `--name value` or `--name=value`, split at commas."""
    values = []
    for index, argument in enumerate(arguments):
        name, separator, value = argument.partition("=")
        if name in names:
            values += (value if separator else "".join(arguments[index + 1 : index + 2])).split(",")
    return [value for value in values if value]


def remove_options(words: Sequence[str], *, flags: str = "", options: str = "") -> list[str]:
    """Remove the words that match `flags`, and those that match `options` together with their values."""
    kept, is_value = [], False
    for word in words:
        name, separator, _ = unquote(word).partition("=")
        if is_value and not name.startswith("-"):
            is_value = False
        elif options and re.fullmatch(options, name):
            is_value = not separator
        else:
            is_value = False
            if not (flags and re.fullmatch(flags, name)):
                kept.append(word)
    return kept


def skip_options(words: Sequence[str], value_options: str = "") -> list[str]:
    """Return `words` from the first positional one. The options that match `value_options` take a value."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if value_options and re.fullmatch(value_options, words[index]) else 1
    return list(words[index:])


def remove_unresolved(words: Sequence[str]) -> list[str]:
    """Remove the words with unknown variables, and an option that such a word may be the value of."""
    kept: list[str] = []
    for index, word in enumerate(words):
        if not is_unresolved(word):
            kept.append(word)
        elif not word.startswith("-") and kept and kept[-1] == words[index - 1] and re.fullmatch(r"-[\w-]+", kept[-1]):
            kept.pop()
    return kept


def list_origins(steps: Iterable[Step]) -> list[str]:
    return list(dict.fromkeys(origin for step in steps for origin in step.origins))
