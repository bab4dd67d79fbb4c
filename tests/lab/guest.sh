# shellcheck shell=bash
# What root does to a guest's device and cable: `as_root N FUNCTION`.

# set_device rxe|siw|none [INTERFACE]. Deleting a device waits for its users, so they go first.
set_device() {
    local device process
    for process in /proc/[0-9]*; do
        [[ -O $process ]] || kill -KILL "${process#/proc/}" 2>/dev/null || true
    done
    stop_all
    for device in /sys/class/infiniband/*; do
        [[ ! -e $device ]] || rdma link delete "${device##*/}"
    done
    [[ $1 != none ]] || return 0
    rdma link add "${1}0" type "$1" netdev "${2:-eth0}"
    chmod 666 /dev/infiniband/*
}

# allow_modules FOLDER: lets the kernel load what it asks for. Only a few are there from the start.
allow_modules() {
    printf '#!/bin/sh\nexec /usr/sbin/modprobe -d %q "$@"\n' "$1" >/run/modprobe
    chmod +x /run/modprobe
    echo /run/modprobe >/proc/sys/kernel/modprobe
}

# What drop_rdma needs, once and before there is a device. An interface drops what it sends while a
# qdisc comes or goes, and rxe fails a queue pair for that: the connection manager's for good.
prepare_drops() {
    tc qdisc add dev eth0 clsact
}

# drop_rdma PORT: silently drops the RoCE and iWARP that arrive over IPv4. TCP on PORT goes on.
# A drop on the way out would not be silent, since rxe would fail the queue pair.
drop_rdma() {
    local filter="filter add dev eth0 ingress protocol ip prio 1 u32 match ip protocol"
    tc -batch - <<END
$filter 17 0xff match ip dport 4791 0xffff action drop
$filter 6 0xff match ip sport $1 0xffff action pass
$filter 6 0xff match ip dport $1 0xffff action pass
$filter 6 0xff action drop
END
}

# Undoes drop_rdma.
mend_rdma() {
    tc filter delete dev eth0 ingress
}

# Delays each packet that leaves by 2 to 8 ms, which reorders them. As above, before there is a device.
jitter() {
    tc qdisc add dev eth0 root netem delay 5ms 3ms
}

# reset_iwarp PORT: resets the TCP connections under siw's queue pairs: all but those on PORT.
reset_iwarp() {
    local killed
    killed=$(ss -HKtn state established "( sport != :$1 and dport != :$1 )")
    [[ -n $killed ]] || fail "there was no iWARP connection to reset"
}
