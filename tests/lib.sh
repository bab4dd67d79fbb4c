# shellcheck shell=bash
# What suites share. Source it first. It sets ROOT, BUILD, LIBSHUNT, UNPACKED and TMP (a scratch
# folder), puts unpacked programs on PATH, and cleans up at exit.

set -u
# shellcheck source=tests/paths.sh
. "${BASH_SOURCE[0]%/*}/paths.sh"
# shellcheck source=tests/helpers.sh
. "$ROOT/tests/helpers.sh"

# Neither the caller's settings nor the machine's may change a result.
unset "${!SHUNT_@}" LIBSDP_CONFIG_FILE SIMPLE_LIBSDP ALWAYS_USE_SDP
[[ ! -e /etc/shunt.conf ]] || export SHUNT_CONFIG=/dev/null
[[ ! -e /run/shunt ]] || export SHUNT_MEET_DIR=none

SUITE_ARGUMENTS=("$@")
TMP=$(mktemp -d -t shunt-test.XXXXXX)
chmod 755 "$TMP"
STARTED=$TMP/.started
exit_commands=()
trap clean_up EXIT
trap 'exit 143' TERM INT

ok() {
    echo "ok $*"
}

# not_ok NAME [DETAIL...]
not_ok() {
    echo "not ok $1"
    (($# == 1)) || printf '%s\n' "${@:2}" | sed 's/^/    /'
    touch "$TMP/.failed"
}

# check NAME COMMAND...: one test. COMMAND runs in a subshell under `set -e`, so do not put check
# in a condition. Its output shows if it fails. ONLY=REGEX picks tests by name.
check() {
    local name=$1 output
    [[ $name =~ ${ONLY:-} ]] || return 0
    output=$(mktemp "$TMP/.output.XXXXXX")
    (
        set -eE -o pipefail
        shopt -s inherit_errexit
        trap 'echo "line $LINENO: status $? from: $BASH_COMMAND" >&2' ERR
        "${@:2}"
    ) >>"$output" 2>&1
    # shellcheck disable=SC2181 # a condition would turn `set -e` off
    if (($? == 0)); then
        ok "$name"
        sed -n 's/^note: /    /p' "$output"
    else
        not_ok "$name" "$(tail -n 60 "$output")"
    fi
}

# in_full COMMAND...: only in `make test-full`.
in_full() {
    [[ -z ${FULL:-} ]] || "$@"
}

# own_network: starts the suite again in a new network namespace, so call it at once. Besides
# loopback it has these addresses, without which getaddrinfo(AI_ADDRCONFIG) resolves nothing.
OWN_ADDRESS=198.51.100.1
OWN_ADDRESS6=2001:db8:1::1
own_network() {
    local how=(--net)
    if [[ ${OWN_NETWORK_PID:-} != "$$" ]]; then
        ((EUID == 0)) || how+=(--map-current-user --keep-caps)
        rm -rf "$TMP"
        OWN_NETWORK_PID=$$ exec unshare "${how[@]}" "$0" "${SUITE_ARGUMENTS[@]}"
    fi
    ip link set lo up && ip address add "$OWN_ADDRESS/32" dev lo &&
        ip address add "$OWN_ADDRESS6/128" dev lo nodad || exit
    at_exit end_own_network
}

# Daemons leave their parents, but all that lives in the suite's namespace is the suite's.
end_own_network() {
    local process
    for process in /proc/[0-9]*; do
        if [[ $process != "/proc/$$" && $process/ns/net -ef /proc/$$/ns/net ]]; then
            kill -KILL "${process#/proc/}"
        fi
    done 2>/dev/null
}

# at_exit COMMAND: runs when the suite ends, the latest first.
at_exit() {
    exit_commands=("$1" "${exit_commands[@]}")
}

clean_up() {
    local status=$? command
    disown -a
    stop_all
    for command in "${exit_commands[@]}"; do eval "$command"; done
    [[ ! -e $TMP/.failed ]] || status=1
    if [[ -n ${KEEP:-} ]]; then echo "kept $TMP"; else rm -rf "$TMP"; fi
    exit "$status"
}
