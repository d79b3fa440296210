# Records the output of `cargo test`. Stable libtest has no machine-readable format.
subcommand= is_quiet= has_separator= continues_after_failure=false
for argument; do
    case $argument in
    --no-run | --list | --help | -h | --message-format*) exec "$real_program" "$@" ;;
    --no-fail-fast) continues_after_failure=true ;;
    --) has_separator=yes ;;
    -q | --quiet) is_quiet=yes ;;
    -* | +*) ;;
    *) subcommand=${subcommand:-$argument} ;;
    esac
done
. /sandbox/adapters/shell/capture.sh
# Cargo names each target on stderr, so its tests can be attributed only if the streams are merged.
case $subcommand in test | t) ;; *) exec "$real_program" "$@" ;; esac
[ -z "$FRONTDESK_RUNNER_OWNER" ] && [ -n "$has_merged_streams" ] || exec "$real_program" "$@"
export FRONTDESK_RUNNER_OWNER=$$

for argument; do
    shift
    case $argument in -q | --quiet) continue ;; esac
    set -- "$@" "$argument"
    if [ "$argument" = "$subcommand" ] && [ -f "$run_directory/selection.json" ] && ! "$continues_after_failure"; then
        set -- "$@" --no-fail-fast
        continues_after_failure=true
    fi
done
if [ -s "$run_directory/selection-cargo.txt" ]; then
    [ -n "$has_separator" ] || set -- "$@" --
    while IFS= read -r test_name; do set -- "$@" "$test_name"; done < "$run_directory/selection-cargo.txt"
fi

filter_output() {
    if [ -n "$is_quiet" ]; then awk -f /sandbox/adapters/shell/cargo_quiet.awk; else cat; fi
}

log_path=$run_directory/log.$$
output_path=$run_directory/output/$(date +%s%N)-$$.cargo
printf '%s\n%s\n' "$PWD" "$continues_after_failure" > "$output_path"
run_and_capture "$log_path" "$real_program" "$@" | tee -a "$output_path" | filter_output
exit_with_captured_code "$log_path"
