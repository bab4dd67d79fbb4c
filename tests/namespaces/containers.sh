# shellcheck shell=bash
# Containers, as far as the network goes: namespaces on a bridge of the suite's own network.

# new_container NAME: sets NAME to the pid that holds it. $$ stands for the host.
new_container() {
    start unshare --net sleep 3600
    printf -v "$1" %d $!
    wait_for 30 has_own_network $!
    inside $! ip link set lo up
}

has_own_network() {
    [[ ! /proc/$1/ns/net -ef /proc/$$/ns/net ]]
}

# inside CONTAINER COMMAND...
inside() {
    nsenter "--net=/proc/$1/ns/net" "${@:2}"
}

# cable CONTAINER NUMBER: gives its eth0 the addresses that end in NUMBER.
cable() {
    inside "$1" ip -batch - <<<"address add 10.0.0.$2/24 dev eth0
        address add fd00::$2/64 dev eth0 nodad
        link set eth0 up"
}

# FRONT is 10.0.0.2 and BACK 10.0.0.3. The host, 10.0.0.1, has these for BACK's port 80:
#   10.96.0.1:8080   a service address, which rewrites the destination
#   10.0.0.1:8080    a published port, likewise
#   10.96.0.2:8080   one that rewrites the source too
# BACK is in a subnet of its own as well, 10.0.1.3, so that its answers pass the host.
make_bridge() {
    local number=2 container
    new_container FRONT
    new_container BACK
    ip -batch - <<<'link add name bridge0 up type bridge
        address add 10.0.0.1/24 dev bridge0
        address add 10.0.1.1/24 dev bridge0
        address add fd00::1/64 dev bridge0 nodad'
    for container in "$FRONT" "$BACK"; do
        ip link add name "port$number" up master bridge0 type veth peer name eth0 netns "$container"
        cable "$container" $((number++))
        inside "$container" ip route add default via 10.0.0.1
    done
    inside "$BACK" ip -batch - <<<'address add 10.0.1.3/24 dev eth0
        route add default via 10.0.1.1 table 7
        rule add from 10.0.1.3 table 7'
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 0 | tee /proc/sys/net/ipv4/conf/{all,bridge0}/send_redirects >/dev/null
    nft -f - <<<'table ip shunt {
        chain published { ip daddr { 10.96.0.0/24, 10.0.0.1 } tcp dport 8080 dnat to 10.0.1.3:80; }
        chain arriving { type nat hook prerouting priority -100; jump published; }
        chain local { type nat hook output priority -100; jump published; }
        chain leaving { type nat hook postrouting priority 100; ct original ip daddr 10.96.0.2 masquerade; }
    }'
}
