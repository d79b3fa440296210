# Creates the run directory $1 with its PATH shims, and exports the variables that inject the adapters.
# The command inherits this shell's environment, so every other variable is local.
activate_adapters() {
    local shim_paths site_directory shim_name
    shim_paths=
    export FRONTDESK_RUNNER_DIRECTORY="$1"
    mkdir "$1" "$1/bin" "$1/output" || return
    create_shims python python python3 pytest py.test coverage django-admin uv poetry pdm hatch pipenv &&
        create_shims node node && create_shims go go && create_shims cargo cargo || return
    if command -v ctest > /dev/null; then create_shims ctest ctest cmake make || return; fi
    [ -z "$shim_paths" ] || chmod +x $shim_paths || return

    # `PYTHONPATH=src .venv/bin/pytest` bypasses both the variable and the shims. The virtual environment is the
    # sandbox's private copy, and collect.sh removes the file.
    for site_directory in /checkout/.venv/lib/python3*/site-packages /checkout/venv/lib/python3*/site-packages; do
        [ -d "$site_directory" ] && [ -w "$site_directory" ] || continue
        printf '%s; os.environ.get("FRONTDESK_RUNNER_DIRECTORY") == "%s" and %s\n' \
            'import os, sys; p = "/sandbox/adapters/python"' "$1" 'p not in sys.path and sys.path.insert(0, p)' \
            > "$site_directory/${1##*/}.pth" || return
    done

    export NODE_OPTIONS="--require /sandbox/adapters/node/preload.cjs${NODE_OPTIONS:+ $NODE_OPTIONS}"
    export PATH="$1/bin:$PATH" PYTHONPATH="/sandbox/adapters/python${PYTHONPATH:+:$PYTHONPATH}"
}

# For each installed program among the remaining arguments, creates a shim that sources shim.sh and then $1.sh.
create_shims() {
    local script_name
    script_name=$1
    shift
    for shim_name; do
        command -v "$shim_name" > /dev/null || continue
        printf '#!/bin/sh\nrun_directory=%s shim_name=%s\n. /sandbox/adapters/shell/shim.sh\n. %s\n' \
            "$FRONTDESK_RUNNER_DIRECTORY" "$shim_name" "/sandbox/adapters/shell/$script_name.sh" \
            > "$FRONTDESK_RUNNER_DIRECTORY/bin/$shim_name" || return
        shim_paths="$shim_paths $FRONTDESK_RUNNER_DIRECTORY/bin/$shim_name"
    done
}
