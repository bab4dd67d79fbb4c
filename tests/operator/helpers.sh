# shellcheck shell=bash disable=SC2034
# What the suites of the command share, on top of tests/lib.sh.

SAMPLES=$ROOT/tests/operator
SELF_TALK=$BUILD/tests/self_talk

# Goes to $TMP, with the build's `shunt` on PATH and no configuration.
enter_scratch() {
    PATH=$BUILD:$PATH
    export SHUNT_CONFIG=/dev/null
    cd "$TMP" || exit
}

# expect_status STATUS COMMAND...: leaves its standard output in $out and its errors in $errors.
expect_status() {
    local status=0
    out=$("${@:2}" 2>"$TMP/errors") || status=$?
    errors=$(<"$TMP/errors")
    [[ $status == "$1" ]] || fail "status $status, not $1, from ${*:2}"$'\n'"$out"$'\n'"$errors"
}

# json EXPRESSION: its value, where d is the JSON on standard input.
json() {
    /usr/bin/python3 -c "import json, sys; d = json.load(sys.stdin); print($1)"
}

# talker PORT MODE [PROGRAM]: starts self_talk under Shunt, and waits until it has settled. It sets
# $pid.
talker() {
    rm -f "$TMP/talk.$1"
    start shunted "${3:-$SELF_TALK}" "$1" "$2" >"$TMP/talk.$1"
    pid=$!
    wait_for 60 has_lines "$TMP/talk.$1" 1
}
