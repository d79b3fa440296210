# Prints the adapters' output in `run_directory`. Each file follows a NUL byte and a line with its name.
for path in /checkout/.venv/lib/python3*/site-packages /checkout/venv/lib/python3*/site-packages; do
    [ ! -e "$path/${run_directory##*/}.pth" ] || rm -f "$path/${run_directory##*/}.pth"
done
cd "$run_directory/output" || exit
for path in *; do
    [ -f "$path" ] || continue
    printf '\0%s\n' "$path"
    tr -d '\000' < "$path" || exit
done
