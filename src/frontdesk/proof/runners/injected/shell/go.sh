# Runs `go test` with go_exec.sh around each test binary, and records the packages that do not compile.
subcommand_index=1
[ "$1" = -C ] && subcommand_index=3
case $1 in -C=*) subcommand_index=2 ;; esac
eval "subcommand=\${$subcommand_index}"
[ "$subcommand" = test ] && [ -z "$FRONTDESK_RUNNER_OWNER" ] || exec "$real_program" "$@"
measures_coverage=yes
for argument in "$@" $GOFLAGS; do
    # An option has one dash or two. A value, as in `-tags fuzz`, has none.
    case $argument in --*) argument=${argument#-} ;; esac
    case $argument in
    -c | -exec* | -list* | -bench* | -fuzz*) exec "$real_program" "$@" ;;
    -cover* | -json*) measures_coverage= ;;
    esac
done
# Test binaries mark their status lines since Go 1.20.
case $("$real_program" env GOVERSION 2> /dev/null) in "" | go1.1[0-9]*) exec "$real_program" "$@" ;; esac

export FRONTDESK_RUNNER_OWNER=$$
case $subcommand_index in 2) cd "${1#-C=}" || exit ;; 3) cd "$2" || exit ;; esac
shift "$subcommand_index"
output_prefix=$run_directory/output/$(date +%s%N)-$$
covered_packages= output_filter=
if [ -n "$measures_coverage" ] && [ -f "$run_directory/coverage.tsv" ]; then
    sed -n 's|^[0-9,]*	\(.*\.go\)$|/checkout/\1|p' "$run_directory/coverage.tsv" | sed 's|/[^/]*$||' | sort -u |
        while IFS= read -r package_directory; do
            "$real_program" list -f '{{.ImportPath}} {{.Dir}}' "$package_directory" 2> /dev/null
        done > "$run_directory/packages.$$"
    covered_packages=$(cut -d ' ' -f 1 "$run_directory/packages.$$" | paste -s -d , -)
fi
if [ -n "$covered_packages" ]; then
    set -- "-coverpkg=$covered_packages" "-coverprofile=$run_directory/profile.$$" "$@"
    output_filter='/^coverage: /d
/^warning: no packages being tested depend on/d
s/^	\([^	]*\)		*coverage: .*/?   	\1	[no test files]/
s/	coverage: .* of statements in [^[]*[^[ ]//
s/	coverage: \[no statements\]//'
fi

. /sandbox/adapters/shell/capture.sh
exec_option="-exec=/bin/sh /sandbox/adapters/shell/go_exec.sh $run_directory"
run_and_capture "$run_directory/log.$$" "$real_program" test "$exec_option" "$@" |
    if [ -n "$output_filter" ]; then sed "$output_filter"; else cat; fi

# The second alternative of the separator is the escaped tab of `-json`.
sed -n -E 's/.*FAIL(	|\\t)([^ 	]+) \[(build|setup) failed\].*/\2/p' "$run_directory/log.$$" | sort -u |
    while IFS= read -r package; do
        {
            package_directory=$("$real_program" list -e -f '{{.Dir}}' "$package" 2> /dev/null)
            printf '%s\n' "${package_directory:-$package}"
            grep -m 5 -E '\.go:[0-9]+:[0-9]+: ' "$run_directory/log.$$"
        } > "$output_prefix-$((failure_count += 1)).gobuild"
    done
if [ -n "$covered_packages" ] && [ -f "$run_directory/profile.$$" ]; then
    sort -u "$run_directory/profile.$$" | cat "$run_directory/packages.$$" - > "$output_prefix.gocover"
fi
exit_with_captured_code "$run_directory/log.$$"
