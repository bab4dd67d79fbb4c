"""memcached, socat, and servers on the event loops of Python, Node and Java."""

import os

import loads
from harness import KIB, MIB, PEERS, Course, case

PYTHON = "/usr/bin/python3"
JAVA = ("java", "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1")


@case()
def memcached(trial):
    port = trial.port()
    user = ("-u", "nobody") if os.geteuid() == 0 else ()
    server = trial.serve("server", port, "memcached", "-l", trial.address, "-p", port, "-t2", *user)
    trial.run("client", PYTHON, PEERS / "memcached_client.py", trial.address, port, trial.seconds)
    trial.expect("client", 3, 16 * KIB)
    trial.stop(server)
    trial.expect("server", 3, 16 * KIB)


def start_socat_echo(trial):
    port = trial.port()
    listen = f"TCP-LISTEN:{port},bind={trial.address},fork"
    # A larger write could block on the pipe that only socat itself reads.
    trial.serve("server", port, "socat", "-b4096", f"-t{trial.site.patience}", listen, "PIPE")
    return port


@case()
def socat(trial):
    loads.echo_with_socat(trial, start_socat_echo(trial))
    trial.expect("server", 1, MIB)


def echo_once(trial, *command):
    port = trial.port()
    server = trial.serve("server", port, *command, trial.address, port)
    loads.echo_with_socat(trial, port)
    trial.finish(server)
    trial.expect("server", 1, MIB)


@case()
def python_asyncio(trial):
    echo_once(trial, PYTHON, PEERS / "asyncio_echo.py")


@case()
def java_nio(trial):
    echo_once(trial, *JAVA, PEERS / "NioEcho.java")


@case(course=Course.RETURNS)
def java_process_builder(trial):
    """The server runs a command early in the stream, which then lasts for some seconds more."""
    port = trial.port()
    trial.seconds += 3
    command = (*JAVA, PEERS / "NioEcho.java", trial.address, port, 6 * MIB)
    server = trial.serve("server", port, *command)
    loads.echo_with_socat(trial, port, share=0.5)
    trial.finish(server)
    trial.expect("server", 1, MIB, share=0.5)


def browse_node(trial, *workers, **variables):
    port = trial.port()
    loads.write_site(trial)
    command = ("node", PEERS / "http_server.js", trial.address, port, *workers)
    trial.serve("server", port, *command, variables=variables)
    loads.browse(trial, port)


@case()
def node_http(trial):
    browse_node(trial)
    trial.expect("server", 5, 16 * KIB)


@case()
def node_cluster(trial):
    browse_node(trial, 2, NODE_CLUSTER_SCHED_POLICY="rr")
    trial.expect("server", 5, 16 * KIB)


@case()
def node_cluster_shared_listener(trial):
    browse_node(trial, 2, NODE_CLUSTER_SCHED_POLICY="none")
    trial.expect("server", 5, 16 * KIB)
