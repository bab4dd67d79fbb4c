"""Two hosts with RDMA devices: the lab's guests, or this machine and one that ssh reaches."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass
from typing import Callable

import local
from model import Failure, progress


@dataclass
class Host:
    run: Callable  # takes a bash command; returns its output, or raises Failure
    libshunt: str
    netserver: str = "netserver"
    tools: str = shlex.quote(str(local.TOOLS))


@dataclass
class Pair:
    client: Host
    server: Host
    address: str  # the server's, on its RDMA device
    emulated: bool


def read_until_nul(stream):
    text = ""
    while (character := stream.read(1)) != "\0":
        if not character:
            raise Failure(f"the guests have gone: {local.last_line(text)}")
        text += character
    return text


@contextlib.contextmanager
def guests():
    progress("  booting two guests")
    lab = local.launch([local.ROOT / "bench/guests"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def answer():
        output, status = read_until_nul(lab.stdout), read_until_nul(lab.stdout)
        if status != "0":
            raise Failure(" ".join(output.strip().splitlines()[-3:]))
        return output

    def host(number):
        def run(command):
            lab.stdin.write(f"{number} {command}\0")
            lab.stdin.flush()
            return answer()
        return Host(run, str(local.LIBSHUNT))

    try:
        yield Pair(host(1), host(2), answer().split()[-1], emulated=True)
    finally:
        local.stop(lab)


def resolve(ssh, peer):
    """The address that ssh would dial, which may differ from the name that it is given."""
    name = local.find(r"^hostname (\S+)", local.run([*ssh, "-G", "--", peer]))[1]
    try:
        return socket.gethostbyname(name)
    except OSError as error:
        raise Failure(f"{name} has no IPv4 address; set PEER_ADDRESS") from error


@contextlib.contextmanager
def over_ssh(peer, address, seconds):
    """Copies the library and servers to a scratch folder there, and removes it afterwards."""
    ssh = [*shlex.split(os.environ.get("BENCH_SSH", "ssh")), "-o", "BatchMode=yes",
           "-o", "LogLevel=ERROR"]

    def remote(command):
        return [*ssh, "--", peer, "bash -ec " + shlex.quote(command)]

    def copy(file, to):
        with open(file, "rb") as source:
            if local.launch(remote(f"cat >{to}; chmod +x {to}"), stdin=source).wait() != 0:
                raise Failure(f"could not copy {file} to {peer}")
        return to

    def here(command):
        return local.run(["bash", "-ec", command], seconds=seconds)

    def there(command):
        return local.run(remote(command), seconds=seconds)

    folder = shlex.quote(local.last_line(there("mktemp -d -t shunt-bench.XXXXXX")))
    try:
        for tool in ("crowd", "turns"):
            copy(local.TOOLS / tool, f"{folder}/{tool}")
        server = Host(there, copy(local.LIBSHUNT, f"{folder}/libshunt.so"),
                      copy(shutil.which("netserver"), f"{folder}/netserver"), folder)
        yield Pair(Host(here, shlex.quote(str(local.LIBSHUNT))), server,
                   address or resolve(ssh, peer), emulated=False)
    finally:
        there(f"rm -r {folder}")
