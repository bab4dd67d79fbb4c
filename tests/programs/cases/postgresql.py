"""PostgreSQL: a backend forked for each connection."""

import signal

from harness import KIB, case, check, check_equal

CLIENTS = 4
BALANCES = """
select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
       (select sum(bbalance) from pgbench_branches), sum(delta), count(*) from pgbench_history
"""


def start_server(trial, port):
    initial = ("-D", "data", "-U", "shunt", "--no-sync", "--auth=trust", "--no-locale")
    trial.run(None, "initdb", *initial, unprivileged=True)
    trial.write("data/pg_hba.conf", f"host all all {trial.address}/32 trust\n")
    settings = ("-h", trial.address, "-p", port, "-k", "", "-F", "-c", "jit=off")
    settings += ("-c", "client_connection_check_interval=20")
    server = trial.serve("server", port, "postgres", "-D", "data", *settings, unprivileged=True)
    status = trial.folder / "data" / "postmaster.pid"
    trial.wait_until("PostgreSQL is ready", lambda: "ready" in status.read_text())
    return server


def run_pgbench(trial, target):
    trial.run(None, "pgbench", "--initialize", "--init-steps=dtGp", *target)
    each = trial.seconds * (28 if trial.site.carrier == "rdma" else 400)
    trial.run("pgbench", "pgbench", "-n", f"-c{CLIENTS}", "-j2", "-t", each, *target)
    *sums, count = trial.text(None, "psql", "-XAtc", BALANCES, *target).split("|")
    check_equal("transactions in the history", count, str(CLIENTS * each))
    check(len(set(sums)) == 1, f"the balances differ: {sums}")
    trial.expect("pgbench", CLIENTS, 4 * KIB)


def copy_out(trial, target):
    rows, repeats = 2000, 2000
    pause = trial.seconds / rows
    query = f"select repeat(n || ',', {repeats}), pg_sleep({pause}) from generate_series(1, {rows}) n"
    output = trial.run("psql", "psql", "-Xc", f"copy ({query}) to stdout", *target)
    wanted = b"".join(b"%d," % n * repeats + b"\t\n" for n in range(1, rows + 1))
    check(output == wanted, "COPY gave wrong bytes")
    trial.expect("psql", 1, len(wanted))


@case(on_rdma=True)
def postgresql(trial):
    port = trial.port()
    server = start_server(trial, port)
    target = (f"host={trial.address} port={port} user=shunt dbname=postgres",)
    run_pgbench(trial, target)
    copy_out(trial, target)
    trial.stop(server, signal.SIGINT)
