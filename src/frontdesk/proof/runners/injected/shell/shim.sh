# Sets `real_program` to the executable that `shim_name` resolves to without the adapter's shims.
# An assignment changes an inherited variable for the program too, so the shims avoid common names such as `name`.
real_program= remaining_path=$PATH:
while [ -n "$remaining_path" ]; do
    path_entry=${remaining_path%%:*} remaining_path=${remaining_path#*:}
    [ "$path_entry" != "$run_directory/bin" ] || continue
    [ -f "${path_entry:-.}/$shim_name" ] && [ -x "${path_entry:-.}/$shim_name" ] || continue
    case $path_entry in */shims)
        # For the `system` version, a version manager such as pyenv searches PATH and executes this shim again.
        [ "$FRONTDESK_RUNNER_SHIM" != "$$:$path_entry/$shim_name" ] || continue
        export FRONTDESK_RUNNER_SHIM="$$:$path_entry/$shim_name"
        ;;
    esac
    real_program=${path_entry:-.}/$shim_name
    break
done
[ -n "$real_program" ] || { echo "$shim_name: command not found" >&2; exit 127; }
