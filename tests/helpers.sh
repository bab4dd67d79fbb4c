# shellcheck shell=bash
# Assertions, processes, waiting and reports. tests/lib.sh includes this, and so does each guest of
# the lab, where starting a program is dear: hence builtins wherever they will do.

# fail MESSAGE: ends the test.
fail() {
    echo "$*" >&2
    exit 1
}

# note MESSAGE: a line that shows even if the test passes.
note() {
    echo "note: $*"
}

# expect_equal WHAT GOT WANTED
expect_equal() {
    [[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"
}

# expect_match WHAT GOT REGEX
expect_match() {
    [[ $2 =~ $3 ]] || fail "$1 is '$2', which does not match '$3'"
}

# shunted [VARIABLE=VALUE...] COMMAND...
shunted() {
    env "LD_PRELOAD=$LIBSHUNT" "$@"
}

# start [shunted] [VARIABLE=VALUE...] PROGRAM...: in the background, until `stop` or the suite's
# end. $! is the program's own pid.
start() {
    [[ $1 != shunted ]] || set -- "LD_PRELOAD=$LIBSHUNT" "${@:2}"
    env "$@" &
    # The start time tells this process from a later one with its pid.
    echo "$! $(process_field $! 22)" >>"$STARTED"
}

# process_field PID N: field N of /proc/PID/stat, from the third on.
process_field() {
    local stat fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 0
    read -ra fields <<<"${stat##*) }"
    echo "${fields[$2 - 3]}"
}

has_ended() {
    [[ $(process_field "$1" 3) == @(|Z) ]]
}

# stop PID [SIGNAL]: returns once it has ended; kills it if it will not.
stop() {
    kill "-${2:-TERM}" "$1" 2>/dev/null || true
    wait_for 10 has_ended "$1" || kill -KILL "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

stop_all() {
    local pid began
    [[ -f $STARTED ]] || return 0
    while read -r pid began; do
        [[ -z $began || $(process_field "$pid" 22) != "$began" ]] || kill -KILL "$pid" || true
    done <"$STARTED" 2>/dev/null
    : >"$STARTED"
}

# pause SECONDS: sleep(1) without the process.
pause() {
    # A here-string is a pipe, and unlike a process substitution it leaves $! alone.
    if [[ -z ${never_ready:-} ]]; then
        exec {never_ready}<>/proc/self/fd/0
        read -ru "$never_ready"
    fi <<<''
    read -rt "$1" -u "$never_ready" || true
}

# wait_for SECONDS COMMAND...: until it succeeds.
wait_for() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS <= deadline)) || { echo "waited $1 s in vain for: ${*:2}" >&2 && return 1; }
        pause "${POLL_INTERVAL:-0.02}"
    done
}

is_listening() {
    local pattern
    printf -v pattern ':%04X 0*:0000 0A ' "$1"
    grep -qs "$pattern" /proc/net/tcp /proc/net/tcp6
}

# wait_port PORT [SECONDS]: until something listens there. It makes no connection.
wait_port() {
    wait_for "${2:-30}" is_listening "$1"
}

has_lines() {
    local lines
    [[ -f $1 ]] && mapfile lines <"$1" && ((${#lines[@]} >= $2))
}

# wait_report FILE [LINES]: until that many connections have ended.
wait_report() {
    wait_for 30 has_lines "$1" "${2:-1}"
}

# report_rows FILE: a SHUNT_REPORT file as columns, the busiest connection first:
#   carrier reason sent(tcp shm bcopy zcopy) received(tcp shm bcopy zcopy) pid local peer
report_rows() {
    awk -f "$ROOT/tests/report.awk" "$1"
}

# report_bytes FILE PATH[+PATH...] [sent|received]: the sum over all connections.
report_bytes() {
    awk -v "paths=$2" -v "direction=${3:-}" -f "$ROOT/tests/report.awk" "$1"
}

# expect_carried FILE PATH[+PATH...] PERCENT: more than that share of all bytes went by those
# paths, and no connection went back.
expect_carried() {
    local part all carrier reason
    part=$(report_bytes "$1" "$2") && all=$(report_bytes "$1" tcp+shm+bcopy+zcopy) || exit
    ((part * 100 > all * $3)) ||
        fail "$part of $all bytes went by $2, not over $3%:"$'\n'"$(report_rows "$1" | head -n 8)"
    while read -r carrier reason _; do
        [[ $carrier == tcp || $reason == null ]] || fail "$carrier went back: $reason"
    done <<<"$(report_rows "$1")"
    ! grep -E '"shifts":([2-9]|[0-9]{2})' "$1" || fail "these went back and shifted again"
}

# expect_outcome FILE CARRIER REASON: of the busiest connection. REASON is a regex, or null.
expect_outcome() {
    local rows carrier reason
    rows=$(report_rows "$1") || exit
    read -r carrier reason _ <<<"$rows"
    [[ $carrier == "$2" && $reason =~ ^($3)$ ]] ||
        fail "${1##*/} has carrier '$carrier' and reason '$reason', not '$2' and '$3':"$'\n'"$rows"
}
