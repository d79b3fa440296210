"""Runs in Frontdesk's environment: runs the CLI, and writes the cost of each package's imports to a file.

Usage: profile_imports.py OUTPUT_FILE ARGUMENT...
"""

import _frozen_importlib as importlib_bootstrap
import _thread
import atexit
import os
import sys
import time

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
load_module = importlib_bootstrap._load_unlocked
statm_fd = os.open("/proc/self/statm", os.O_RDONLY)
costs_by_package = {}
package_stacks_by_thread = {}


def get_resident_bytes():
    return int(os.pread(statm_fd, 100, 0).split()[1]) * PAGE_BYTES


def add_cost(package, cpu_seconds, resident_bytes):
    total_seconds, total_bytes = costs_by_package.get(package, (0, 0))
    costs_by_package[package] = (total_seconds + cpu_seconds, total_bytes + resident_bytes)


def load_module_with_meters(spec):
    """Load the module of `spec`, and move its cost from the importing package to its own."""
    package_stack = package_stacks_by_thread.setdefault(_thread.get_ident(), [])
    package_stack.append(spec.name.partition(".")[0])
    initial_seconds, initial_bytes = time.thread_time(), get_resident_bytes()
    try:
        return load_module(spec)
    finally:
        cpu_seconds, resident_bytes = time.thread_time() - initial_seconds, get_resident_bytes() - initial_bytes
        add_cost(package_stack.pop(), cpu_seconds, resident_bytes)
        if package_stack:
            add_cost(package_stack[-1], -cpu_seconds, -resident_bytes)


def write_costs(output_file):
    """Write one line per package, and one named `*` for the whole process."""
    rows = costs_by_package | {"*": (time.process_time(), get_resident_bytes())}
    with open(output_file, "w") as output:  # noqa: PTH123  # Importing pathlib here would hide its cost.
        output.writelines(f"{package} {seconds} {size}\n" for package, (seconds, size) in rows.items())


atexit.register(write_costs, sys.argv.pop(1))
importlib_bootstrap._load_unlocked = load_module_with_meters
__import__("frontdesk.cli.main", fromlist=["main"]).main()
