"""Event loops that go past libc: libuv's ring, Bun's inline calls, and QEMU's own io_uring."""

import loads
from harness import KIB, MIB, PEERS, case, check
from premises import expect_call, expect_ring_in_use, strace

from .runtimes import echo_once
from .transfers import check_copy

ECHO = PEERS / "http_echo.js"
CONNECTIONS = 3


def expect_libuv_ring(trial, *command):
    """Given nothing to do, libuv uses io_uring only in place of epoll_ctl."""
    output = trial.text(None, *strace("io_uring_enter"), *command)
    expect_call(trial, r"io_uring_enter.* = [1-9]")
    return output


def current_node(trial):
    return trial.conda("nodejs", "node")


def echo_over_http(trial, server, client):
    port = trial.port()
    trial.serve("server", port, server, ECHO, "serve", trial.address, port)
    trial.run("client", client, ECHO, "ask", trial.address, port, trial.seconds)
    trial.expect("client", CONNECTIONS, MIB)
    trial.expect("server", CONNECTIONS, MIB)


@case(on_rdma=True)
def node_22(trial):
    echo_over_http(trial, current_node(trial), current_node(trial))


@case()
def node_22_wrk(trial):
    node = current_node(trial)
    script = "setTimeout(() => console.log(process.versions.node), 1)"
    version = expect_libuv_ring(trial, node, "-e", script)
    check(int(version.partition(".")[0]) >= 22, f"Node {version} is too old")
    port = trial.port()
    loads.write_site(trial)
    trial.serve("server", port, node, PEERS / "http_server.js", trial.address, port)
    loads.browse(trial, port)
    trial.expect("server", 5, 16 * KIB)


@case()
def uvloop(trial):
    python = trial.conda("uvloop", "python")
    expect_libuv_ring(trial, python, "-c", "import asyncio, uvloop; uvloop.run(asyncio.sleep(.01))")
    echo_once(trial, python, PEERS / "uvloop_echo.py")


@case(stays=["hidden-io", "no-peer"])
def bun_server(trial):
    echo_over_http(trial, trial.conda("bun", "bun"), current_node(trial))
    trial.expect_reason("server", CONNECTIONS, "hidden-io")


@case(stays=["hidden-io", "no-peer"])
def bun_client(trial):
    echo_over_http(trial, current_node(trial), trial.conda("bun", "bun"))
    trial.expect_reason("client", CONNECTIONS, "hidden-io")


@case()
def qemu_nbd(trial):
    """Writes a disk over NBD and reads it back. The server reaches the file by its own io_uring."""
    port = trial.port()
    size = 256 * MIB  # TCP carries the first few requests, of 2 MiB each
    trial.write("original", (loads.BLOCK * 256)[:size])
    trial.write("disk", bytes(size))
    daemon = [
        "qemu-storage-daemon",
        *("--blockdev", "file,node-name=disk,filename=disk,aio=io_uring"),
        *("--nbd-server", f"addr.type=inet,addr.host={trial.address},addr.port={port}"),
        *("--export", "nbd,id=disk,node-name=disk,writable=on"),
        *("--pidfile", "ready"),
    ]
    server = trial.start("server", *daemon)
    trial.wait_until("the disk is exported", (trial.folder / "ready").exists)
    remote = f"nbd://{trial.address}:{port}/disk"
    # One request at a time: the rate does not hold back the first eight, which TCP would carry.
    pace = ("-m", 1, "-r", size // trial.seconds)
    copy = ("qemu-img", "convert", "-f", "raw", "-O", "raw", *pace)
    trial.run("client", *copy, "-n", "original", remote)
    trial.run("client", *copy, remote, "back")
    expect_ring_in_use(server)
    trial.stop(server)
    check_copy(trial, "original", "disk")
    check_copy(trial, "original", "back")
    trial.expect("client", 2, size)
    trial.expect("server", 2, size)
