# shellcheck shell=bash
# Runs tests/tools/transfer.c between the lab's hosts: the server on 2, the client on 1. Each test
# works in a folder of its own, $CASE, which gets END.out, END.err, END.status and END.report.
#
# SERVER_ENV and CLIENT_ENV add variables (LD_PRELOAD= makes a plain peer); LISTEN and CONNECT
# change the addresses; SERVER_MEMLOCK and CLIENT_MEMLOCK the limits; SEED the data. With
# RUNNER=as_root both ends are privileged.

# So that a starved guest sends no connection back to TCP.
export SHUNT_STALL_TIMEOUT_MS=5000

# The default. So many of a writer's last bytes may go again by TCP when it exits.
# shellcheck disable=SC2034
WINDOW=$((256 << 10))

# A new $CASE and $PORT.
new_case() {
    local cases=("$TMP"/case.*)
    PORT=$((20000 + ${#cases[@]}))
    [[ -e ${cases[0]} ]] || PORT=20000
    CASE=$TMP/case.$PORT
    mkdir -m 777 "$CASE"
}

# run_end END ENVIRONMENT ARGUMENT...: on a host of the lab.
run_end() {
    local status=0
    cd "$CASE"
    # shellcheck disable=SC2086 # one word for each variable
    shunted "SHUNT_REPORT=$CASE/$1.report" $2 "$BUILD/tests/transfer" "${@:3}" \
        >"$1.out" 2>"$1.err" || status=$?
    echo "$status" >"$1.status"
}

# begin_transfer SERVER_STEPS CLIENT_STEPS: in the background, in $CASE or else in a new one.
begin_transfer() {
    [[ -n ${CASE:-} ]] || new_case
    trap '(($? == 0)) || describe_case' EXIT
    # shellcheck disable=SC2086 # one word for each step
    MEMLOCK=${SERVER_MEMLOCK:-} "${RUNNER:-on}" 2 run_end server "${SERVER_ENV:-}" \
        listen "${LISTEN:-$ADDRESS2}" "$PORT" "${SEED:-1}" $1 &
    server_job=$!
    await_word server listening
    # shellcheck disable=SC2086
    MEMLOCK=${CLIENT_MEMLOCK:-} "${RUNNER:-on}" 1 run_end client "${CLIENT_ENV:-}" \
        connect "${CONNECT:-$ADDRESS2}" "$PORT" "${SEED:-1}" $2 &
    client_job=$!
}

finish_transfer() {
    wait "$client_job"
    wait "$server_job"
}

transfer() {
    begin_transfer "$@"
    finish_transfer
}

describe_case() {
    echo "seed ${SEED:-1}"
    (cd "$CASE" && grep -s '' {client,server}.{out,err,status,report}) || true
}

has_said_or_ended() {
    grep -qsx "$2" "$CASE/$1.out" || [[ -s $CASE/$1.status ]]
}

# await_word END WORD: until that end has taken the step say=WORD.
await_word() {
    wait_for 90 has_said_or_ended "$1" "$2"
    grep -qx "$2" "$CASE/$1.out" || fail "the $1 ended before it said '$2'"
}

# total END sent|received|pause|pid
total() {
    sed -n "s/^$2 //p" "$CASE/$1.out"
}

# expect_status END REGEX: 0 is a clean end, and 3 a reset.
expect_status() {
    expect_match "the $1's status" "$(<"$CASE/$1.status")" "^($2)\$"
}

# Both ends succeeded, and each got the count and checksum that the other sent.
expect_whole() {
    expect_status client 0
    expect_status server 0
    expect_equal "what the server received" "$(total server received)" "$(total client sent)"
    expect_equal "what the client received" "$(total client received)" "$(total server sent)"
}

# shifts_of END: the most that any connection in its report has.
shifts_of() {
    grep -oE '"shifts": ?[0-9]+' "$CASE/$1.report" | tr -dc '0-9\n' | sort -n | tail -n 1
}

# expect_shifts REGEX: at both ends.
expect_shifts() {
    expect_match "the client's count of shifts" "$(shifts_of client)" "^($1)\$"
    expect_match "the server's count of shifts" "$(shifts_of server)" "^($1)\$"
}

# expect_both CARRIER REASON: see expect_outcome. With just null, it never went back.
expect_both() {
    expect_outcome "$CASE/client.report" "$@"
    expect_outcome "$CASE/server.report" "$@"
    [[ $1 != tcp ]] || expect_shifts 0
    [[ $2 != null ]] || expect_shifts 1
}

# expect_returned: it went back, and was on RDMA again when it ended.
expect_returned() {
    expect_outcome "$CASE/client.report" rdma null
    expect_outcome "$CASE/server.report" rdma null
    expect_shifts '[2-9]|[1-9][0-9]+'
}

# expect_bytes END PATHS sent|received LEAST
expect_bytes() {
    local bytes
    bytes=$(report_bytes "$CASE/$1.report" "$2" "$3")
    ((bytes >= $4)) || fail "the $1 $3 $bytes bytes by $2, fewer than $4"
}
