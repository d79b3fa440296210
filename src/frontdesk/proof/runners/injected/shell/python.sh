# Restores the adapter's PYTHONPATH entry after an assignment such as `PYTHONPATH=src pytest`.
case $PYTHONPATH in
/sandbox/adapters/python | /sandbox/adapters/python:*) ;;
*) [ -n "$FRONTDESK_RUNNER_OWNER" ] || export PYTHONPATH="/sandbox/adapters/python${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
exec "$real_program" "$@"
