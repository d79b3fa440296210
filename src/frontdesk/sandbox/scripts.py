"""The shell functions that run inside a sandbox. They are POSIX, so they work in any image with `sh`.

File reads and writes also run in the sandbox, so the kernel isolates them in the same way as commands.
"""

import re
from collections.abc import Mapping
from shlex import quote

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH

# A command's processes are identified by their hard limit on file locks. Linux does not enforce that limit, but
# children inherit it, so it still marks a daemon that has changed its parent, session and environment.
COMMAND_MARKER_BASE = 1_000_000_000
SERVICE_MARKER_BASE = 2_000_000_000
RELAY_MARKER_BASE = 3_000_000_000
COMMAND_MARKER_PATTERN = "1[0-9]{9}"
COMMAND_OR_SERVICE_MARKER_PATTERN = "[12][0-9]{9}"
_SIMPLE_COMMAND = re.compile(r"""(\w[\w.-]*)(?: (?:[\w ./:,@%+=-]|'[^']*'|"[^"$`\\]*")*)?""", re.ASCII)

_FUNCTIONS = r"""
if [ -n "$BASH" ]; then shell=$BASH; else shell=$(command -v bash || command -v sh); fi

set_marker() { ulimit -x "$1" || ulimit -w "$1"; signal_started; }
signal_started() { printf .; }

run_command() {
    trap : TERM INT HUP QUIT
    set_marker "$1"
    (launch "$3" "$4" "$5") 2>&1
    printf '\0%s%03d' "$2" "$?"
}

# As in make, a program with plain arguments is started with no second shell before it.
exec_command() {
    [ "$2" ] && [ "$BASH" ] && [ ! "$BASH_ENV" ] && { hash "$2" && hash -t "$2"; } > /dev/null 2>&1 && eval "exec $1"
    exec "$shell" -c "$1"
}

stop_marked() {
    printf .
    tries=0
    while [ $((tries += 1)) -le 20 ]; do
        alive=
        for process_path in $(grep -lsE "^Max file locks +[0-9]+ +$1 " /proc/[0-9]*/limits); do
            process_path=${process_path%/limits}
            read -r status < "$process_path/stat" || continue
            stop_process "${process_path#/proc/}" ${status##*) }
        done
        [ "$alive" ] || break
    done
}

stop_process() {
    [ "$2" = Z ] || alive=1
    [ "$4" -gt 1 ] && kill -9 "-$4"
    kill -9 "$1"
}

refuse() { printf '!%s' "$1"; exit; }

resolve_path() {
    real_path=$1
    if [ -L "$real_path" ]; then
        real_path=$(readlink -f "$real_path") || refuse "is a symlink that leads nowhere in the sandbox"
    fi
    cd -P "${real_path%/*}/" || refuse "does not exist"
    real_path=${PWD%/}/${real_path##*/}
}

is_writable_area() { case $1 in CHECKOUT/* | /tmp/*) ;; *) return 1;; esac; }

read_file() {
    printf .
    resolve_path "$1"
    is_writable_area "$1" && ! is_writable_area "$real_path" && refuse "leads out of the checkout through a symlink"
    [ -e "$real_path" ] || refuse "does not exist"
    [ -d "$real_path" ] && refuse "is a directory"
    [ -f "$real_path" ] || refuse "is not a regular file"
    [ -r "$real_path" ] || refuse "may not be read"
    printf +
    exec head -c "$2" "$real_path"
}

# Python reuses stale bytecode if a source file is edited within one second and keeps its size.
remove_bytecode() {
    set -- __pycache__/"${1%.py}".*.pyc
    [ ! -e "$1" ] || rm -f "$@"
}

write_file() {
    printf .
    ancestor=${1%/*}
    while [ ! -e "$ancestor/" ] && [ ! -L "$ancestor" ]; do ancestor=${ancestor%/*}; done
    cd -P "$ancestor/" && is_writable_area "$PWD/" || refuse "leads out of the checkout through a symlink"
    [ "$ancestor" = "${1%/*}" ] || error=$(mkdir -p "${1%/*}" 2>&1) || refuse "cannot be written: ${error##*: }"
    resolve_path "$1"
    is_writable_area "$real_path" || refuse "leads out of the checkout through a symlink"
    [ -d "$real_path" ] && refuse "is a directory"
    [ -e "$real_path" ] && [ ! -f "$real_path" ] && refuse "is not a regular file"
    [ -e "$real_path" ] && [ ! -w "$real_path" ] && refuse "is read-only"
    temporary_path=.frontdesk-$3
    true > "$temporary_path" || refuse "is in a read-only directory, or the disk is full"
    remove_bytecode "${real_path##*/}"
    { [ ! -e "$real_path" ] || cp -p "$real_path" "$temporary_path"; } && head -c "$2" > "$temporary_path" &&
        [ "$(wc -c < "$temporary_path")" -eq "$2" ] && mv -f "$temporary_path" "$real_path" && printf + && exit
    rm -f "$temporary_path"
    refuse "cannot be written: the disk may be full"
}
""".replace("CHECKOUT", SANDBOX_CHECKOUT_PATH)


def parse_simple_command_name(command: str) -> str:
    """Return the first word of a command that only names a program and its arguments, with nothing to expand."""
    match = _SIMPLE_COMMAND.fullmatch(command)
    return match[1] if match and match[1] != "time" else ""


def build_export_statements(variables: Mapping[str, str]) -> str:
    """Return shell statements that export `variables`. Only `$PATH`, within PATH, is expanded."""
    quoted_values = (
        '"$PATH"'.join(map(quote, value.split("$PATH"))) if name == "PATH" else quote(value)
        for name, value in variables.items()
    )
    return "".join(
        f"export {quote(name)}={quoted_value}\n" for name, quoted_value in zip(variables, quoted_values, strict=True)
    )


def build_shell_functions(environment: Mapping[str, str]) -> str:
    """Return the shell functions, including `launch`, which runs a command with `environment`."""
    # Without SHELL, each command's bash would look the user up.
    variables = f'export SHELL="$shell"\n{build_export_statements(environment)}'
    # The functions themselves do not get the environment, so no setting can break them.
    launch = f'launch() {{\nlimit_processes\n{variables}eval "$2"\nexec_command "$1" "$3"\n}}\n'
    return _FUNCTIONS + launch
