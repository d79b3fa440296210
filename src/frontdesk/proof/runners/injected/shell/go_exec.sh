# Runs a Go test binary verbosely into a file, and prints what the requested verbosity would have printed.
run_directory=$1 test_binary=$2
shift 2
package_directory=${PWD#/checkout}
package_directory=${package_directory#/}
package_directory=${package_directory:-.}

run_pattern=
if [ -f "$run_directory/selection-go.tsv" ]; then
    run_pattern=$(PACKAGE=$package_directory awk -F '\t' '$1 == ENVIRON["PACKAGE"] { print $2 }' \
        "$run_directory/selection-go.tsv")
    [ -n "$run_pattern" ] || exit 0
fi

verbosity_option= stops_at_failure=false
for argument; do
    shift
    case $argument in
    -test.v=true | -test.v=test2json) verbosity_option=$argument; continue ;;
    -test.v=false) continue ;;
    -test.run=*) case $run_pattern in ^*) continue ;; esac ;;
    -test.failfast=true) [ -z "$run_pattern" ] || continue; stops_at_failure=true ;;
    esac
    set -- "$@" "$argument"
done
case $run_pattern in ^*) set -- "-test.run=$run_pattern" "$@" ;; esac

log_path=$run_directory/output/$(date +%s%N)-$$.gotest
printf '%s\n%s\n' "$package_directory" "$stops_at_failure" > "$log_path"
"$test_binary" "${verbosity_option:--test.v=test2json}" "$@" >> "$log_path" 2>&1
exit_code=$?

if [ -n "$verbosity_option" ]; then
    tail -n +3 "$log_path"
else
    tail -n +3 "$log_path" | tr -d '\016\017' | awk -f /sandbox/adapters/shell/go_quiet.awk
fi
# go_output.py reads these last lines.
if [ "$exit_code" != 0 ]; then
    printf '\n%s\n' "frontdesk: the test binary failed" >> "$log_path"
elif grep -qs '^func TestMain(' ./*_test.go; then
    printf '\n%s\n' "frontdesk: TestMain succeeded" >> "$log_path"
fi
exit "$exit_code"
