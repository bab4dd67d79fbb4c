# shellcheck shell=bash disable=SC2034
# Two hosts with RDMA devices, for suites. Source it after tests/lib.sh; docs/testing.md has more.
#
# The hosts are emulated guests on one cable, with no way out. They see this machine's /usr, /etc,
# checkout, build and cache read-only, and share $TMP with it. If LAB_ADDRESSES names addresses of
# this machine's own RDMA devices ("IPv4 IPv4 [IPv6 IPv6]"), both hosts are this machine.

# shellcheck source=tests/lab/guest.sh
. "$ROOT/tests/lab/guest.sh"

# Variables that exist by now stay here, but for those named in lab_write_job.
lab_private=$(compgen -v | tr '\n' '|')
lab_folder=$TMP/.lab
lab_guests=()
lab_user=$((EUID ? EUID : 65534))

# lab_start [1|2]: sets ADDRESS1, ADDRESS2, their IPv6 twins, and LAB_DRIVERS for lab_driver.
lab_start() {
    if [[ -z ${LAB_ADDRESSES:-} ]]; then
        lab_start_guests "$@"
        return
    fi
    read -r ADDRESS1 ADDRESS2 ADDRESS1_V6 ADDRESS2_V6 <<<"$LAB_ADDRESSES"
    LAB_DRIVERS=(device)
    # Two ends on one machine would take shared memory.
    export SHUNT_CARRIERS=rdma
    lab_make_folder
}

# lab_start_guests [1|2]: the same, for tests that must not touch a real machine's network. With
# LAB_CAPTURE set, all that crosses the cable goes to that pcap file.
lab_start_guests() {
    local count=${1:-2} images guest
    ADDRESS1=192.0.2.1 ADDRESS2=192.0.2.2 ADDRESS1_V6=2001:db8::1 ADDRESS2_V6=2001:db8::2
    LAB_DRIVERS=(rxe siw)
    images=$("$ROOT/tests/lab/prepare") || fail "the guests' kernel could not be prepared"
    lab_make_folder
    printf '%s\n' "$ROOT" "$BUILD" "$TEST_CACHE" "$TMP" >"$lab_folder/folders"
    lab_pack_libraries
    if ((count == 1)); then
        lab_boot 1 2 "$images" hubport,hubid=0
    else
        lab_boot 1 1 "$images" stream,server=on,addr.type=unix,addr.path=cable
        wait_for 60 test -S "$lab_folder/cable" || lab_give_up 1 "did not start"
        lab_boot 2 1 "$images" stream,server=off,addr.type=unix,addr.path=cable
    fi
    for guest in "${!lab_guests[@]}"; do
        lab_await "$guest" 180 "ready$guest" -e || lab_give_up "$guest" "did not boot"
    done
}

# lab_driver rxe|siw|none: gives each guest a new device of that kind, and sets DRIVER. It ends
# what the guests were running.
lab_driver() {
    DRIVER=$1
    lab_everywhere set_device "$1" || fail "a guest could not change its device to $1"
}

# lab_everywhere COMMAND...: as root in every guest, at the same time.
lab_everywhere() {
    local lab_guest lab_pid lab_pids=() lab_status=0
    for lab_guest in "${!lab_guests[@]}"; do
        as_root "$lab_guest" "$@" &
        lab_pids+=($!)
    done
    for lab_pid in "${lab_pids[@]}"; do wait "$lab_pid" || lab_status=$?; done
    return "$lab_status"
}

# on N COMMAND...: runs it on host N under `set -e`, in $TMP, as an unprivileged user who may lock
# MEMLOCK KiB (default 8192), for at most LAB_TIMEOUT seconds (default 120). It sees the suite's
# functions and variables. What it starts with `start` runs on.
on() {
    lab_run "$1" "$lab_user" "${MEMLOCK:-8192}" "${@:2}"
}

# as_root N COMMAND...: the same as root, in guests only.
as_root() {
    ((${#lab_guests[@]})) || fail "'$2' needs guests"
    lab_run "$1" 0 unlimited "${@:2}"
}

lab_make_folder() {
    mkdir -p "$lab_folder" "$BUILD" "$TEST_CACHE"
    chown "$lab_user" "$TMP"
}

# Each use of a shared file is a round trip to QEMU, which would be most of a meeting's time.
lab_pack_libraries() {
    local lib=/usr/lib/$HOSTTYPE-linux-gnu
    tar -cf "$lab_folder/copies.tar" --ignore-failed-read /etc/{ld.so.cache,libibverbs.d} \
        "$lib"/{libibverbs,{ld-linux-x86-64,libc,libibverbs,librdmacm,libnl-3,libnl-route-3}.so.*} \
        2>/dev/null
}

# lab_boot N CPUS IMAGES NETDEV. cx16 is off because under QEMU 7.2 a busy guest kernel has crashed
# with corrupt flags right after cmpxchg16b.
lab_boot() {
    local shares=() capture=() tag options
    local -A folders=([usr]=/usr [etc]=/etc [root]=$ROOT [build]=$BUILD [cache]=$TEST_CACHE [tmp]=$TMP)
    for tag in "${!folders[@]}"; do
        options=security_model=none,multidevs=remap
        [[ $tag == tmp ]] || options+=,readonly=on
        shares+=(-virtfs "local,path=${folders[$tag]//,/,,},mount_tag=$tag,$options")
    done
    [[ $1 != 1 || -z ${LAB_CAPTURE:-} ]] ||
        capture=(-object "filter-dump,id=capture,netdev=cable,file=${LAB_CAPTURE//,/,,}")
    mkfifo "$lab_folder/requests$1".{in,out}
    start -C "$lab_folder" -u LD_LIBRARY_PATH qemu-system-x86_64 -accel tcg,thread=multi \
        -cpu max,-la57,-cx16 -smp "$2" -m 2048 -nodefaults -display none -no-reboot \
        -serial "file:console$1" -serial "pipe:requests$1" \
        -kernel "${3%$'\n'*}" -initrd "${3#*$'\n'}" "${shares[@]}" \
        -append "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests guest=$1" \
        -netdev "$4,id=cable" -device "virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:0$1" \
        "${capture[@]}" </dev/null >"$lab_folder/qemu$1" 2>&1
    lab_guests[$1]=$!
    disown $!
}

lab_write_job() {
    local lab_name
    echo 'set -eu -o pipefail; shopt -s inherit_errexit extglob'
    for lab_name in ROOT BUILD TMP LIBSHUNT UNPACKED PATH LD_LIBRARY_PATH ${SHUNT_CONFIG:+SHUNT_CONFIG} \
        $(compgen -v | grep -vxE "${lab_private}lab_.*|BASH.*|FUNCNAME|PIPESTATUS|never_ready"); do
        declare -p "$lab_name"
    done
    # shellcheck disable=SC2046 # one word for each function
    declare -f $(compgen -A function | grep -v '^lab_')
    if ((${#lab_guests[@]})); then echo STARTED=/run/started; else declare -p STARTED; fi
    echo "FULL=${FULL:-}; cd ${TMP@Q}"
    # shellcheck disable=SC2016
    echo 'set -E; trap '\''echo "status $? from: $BASH_COMMAND" >&2'\'' ERR'
    echo "${*@Q}"
}

# lab_run N UID MEMLOCK COMMAND...
lab_run() {
    local lab_job lab_limit=${LAB_TIMEOUT:-120} lab_status=0
    lab_job=$(mktemp "$lab_folder/job.XXXXXX")
    lab_write_job "${@:4}" >"$lab_job"
    chmod 644 "$lab_job"
    if ((${#lab_guests[@]} == 0)); then
        lab_run_here "$3" "$lab_limit" "$lab_job" || lab_status=$?
    elif lab_request "$1" "run ${lab_job##*/} $2 $3" &&
        lab_await "$1" "$lab_limit" "${lab_job##*/}.status" -s; then
        lab_status=$(<"$lab_job.status")
    else
        lab_request "$1" "kill ${lab_job##*/}"
        (lab_give_up "$1" "did not finish within $lab_limit s: ${*:4}") || lab_status=124
    fi
    cat "$lab_job.output"
    return "$lab_status"
}

# lab_run_here MEMLOCK SECONDS JOB
lab_run_here() {
    local become=()
    ((EUID != 0)) || become=(setpriv "--reuid=$lab_user" "--regid=$lab_user" --clear-groups)
    touch "$STARTED" && chown "$lab_user" "$STARTED"
    (ulimit -l "$1" && exec timeout "$2" "${become[@]}" bash "$3") </dev/null >>"$3.output" 2>&1
}

lab_request() {
    echo "$2" 1<>"$lab_folder/requests$1.in"
}

# lab_await N SECONDS FILE TEST: until guest N has written FILE. Fails at once if it has died.
lab_await() {
    local deadline=$((SECONDS + $2))
    until test "$4" "$lab_folder/$3"; do
        ((SECONDS <= deadline)) && ! has_ended "${lab_guests[$1]}" || return
        pause 0.02
    done
}

lab_give_up() {
    fail "guest $1 $2"$'\n'"$(tail -qn 25 "$lab_folder/qemu$1" "$lab_folder/console$1")"
}

# once COMMAND...: with the first driver, and with the others only in `make test-full`.
once() {
    if [[ $DRIVER == "${LAB_DRIVERS[0]}" ]]; then "$@"; else in_full "$@"; fi
}
