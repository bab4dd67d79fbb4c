"""Servers in one network namespace and their clients in another."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import local
import servers
from model import SHUNT, TCP, Failure, Goal, Run, Sample, Work

WITHIN = "Shunt, one namespace"
FOLDER = local.TMP / "meet"
PORT = 80
Address = tuple[str, int]

# As tests/namespaces/containers.sh lays them out.
ROUTES: dict[str, Address] = {"across a bridge": ("10.0.0.3", PORT),
                              "through DNAT": ("10.96.0.1", 8080)}


@contextlib.contextmanager
def bridge() -> Iterator[list[str]]:
    """Gives the pids of the client's container and the server's."""
    FOLDER.mkdir(exist_ok=True)
    holder = local.launch([local.ROOT / "bench/bridge"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE)
    try:
        if not (pids := holder.stdout.readline().split()):
            raise Failure("the containers could not be made")
        yield pids
    finally:
        holder.communicate()


def inside(container: str) -> list[str]:
    return ["nsenter", f"--net=/proc/{container}/ns/net", "env", f"SHUNT_MEET_DIR={FOLDER}"]


def serving(container: str, command: list[Any], contender: str) -> Any:
    def is_listening() -> bool:
        return f":{PORT:04X} 00000000:0000 0A " in Path(f"/proc/{container}/net/tcp").read_text()

    return local.server([*inside(container), *command], is_listening, contender == SHUNT)


def redis(contender: str, client: str, server: str, address: Address, seconds: float) -> Sample:
    with serving(server, ["redis-server", "--port", PORT, "--protected-mode", "no", "--save", ""],
                 contender):
        return servers.load_redis(contender, servers.MANY, seconds,
                                  ["-h", address[0], "-p", address[1]], inside(client))


def nginx(contender: str, client: str, server: str, address: Address, seconds: float) -> Sample:
    with serving(server, servers.nginx_command(PORT), contender):
        return servers.load_nginx(contender, servers.MANY, seconds, "%s:%d" % address,
                                  inside(client))


def containers(run: Run) -> Iterator[Work]:
    """Redis and nginx between network namespaces, with 50 connections"""
    programs: dict[str, Callable[..., Sample]] = {"Redis": redis, "nginx": nginx}
    # Between namespaces a connection must first be proved, which a short run would overweigh.
    seconds = 3 * run.seconds
    with bridge() as (front, back):
        for program, sample in programs.items():
            for route, address in ROUTES.items():
                yield Work(f"{program} {route}", servers.RATE, {
                    TCP: partial(sample, TCP, front, back, address, seconds),
                    SHUNT: partial(sample, SHUNT, front, back, address, seconds),
                    WITHIN: partial(sample, SHUNT, back, back, (local.LOOPBACK, PORT), seconds),
                }, [Goal(WITHIN, 0.9)])
