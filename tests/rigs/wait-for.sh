# shellcheck shell=bash
# wait_for SECONDS COMMAND...: tries a command every $PAUSE seconds, until it succeeds or the time is up.
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep "$PAUSE"
    done
}
