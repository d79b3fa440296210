# Restores the preload option after an assignment such as `NODE_OPTIONS=--experimental-vm-modules jest`.
case $NODE_OPTIONS in
*/sandbox/adapters/node/preload.cjs*) ;;
*) [ -n "$FRONTDESK_RUNNER_OWNER" ] ||
    export NODE_OPTIONS="--require /sandbox/adapters/node/preload.cjs $NODE_OPTIONS" ;;
esac
exec "$real_program" "$@"
