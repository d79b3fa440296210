# Adds `--output-junit` to CTest, whether it runs directly or as the `test` target of a generated Makefile.
[ -z "$FRONTDESK_RUNNER_OWNER" ] || exec "$real_program" "$@"
has_test_target= has_test_file= stops_at_failure=
[ -f CTestTestfile.cmake ] && has_test_file=yes
for argument; do
    case $argument in
    --output-junit* | -N | --show-only* | --version | --help* | --build-and-test | -S) exec "$real_program" "$@" ;;
    --stop-on-failure) stops_at_failure=yes ;;
    test) has_test_target=yes ;;
    esac
    [ -f "$argument/CTestTestfile.cmake" ] && has_test_file=yes
done
[ "$shim_name" = ctest ] || [ "$has_test_target$has_test_file" = yesyes ] || exec "$real_program" "$@"
case $(FRONTDESK_RUNNER_OWNER=$$ ctest --version 2> /dev/null) in
"" | *" version 2."* | *" version 3."[0-9].* | *" version 3.1"[0-9].* | *" version 3.20."*) exec "$real_program" "$@" ;;
esac

export FRONTDESK_RUNNER_OWNER=$$
# The file stays empty, and the report incomplete, if CTest does not finish.
output_path=$run_directory/output/$(date +%s%N)-$$.ctest
: > "$output_path"
if [ "$shim_name" != ctest ]; then
    ARGS="$ARGS --output-junit $output_path" "$real_program" "$@"
    exit_code=$?
    # Ninja and other generators ignore ARGS.
    [ -s "$output_path" ] || rm -f "$output_path"
    exit "$exit_code"
fi
[ -s "$run_directory/selection-ctest.txt" ] && set -- "$@" -R "$(cat "$run_directory/selection-ctest.txt")"
"$real_program" "$@" --output-junit "$output_path"
exit_code=$?
[ "$exit_code" != 0 ] && [ -n "$stops_at_failure" ] && : > "${output_path%.ctest}-stopped.ctest"
exit "$exit_code"
