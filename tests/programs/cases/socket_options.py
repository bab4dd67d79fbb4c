"""gRPC and OpenSSL, which set options on every socket and seldom use them."""

import contextlib
import signal
import subprocess

import loads
from harness import KIB, MIB, PEERS, case
from premises import expect_call, strace

from .runtimes import PYTHON
from .web import start_nginx

GRPC = (PYTHON, PEERS / "grpc_echo.py")


@contextlib.contextmanager
def grpc_server(trial, role, *wrapper):
    port = trial.port()
    command = (*wrapper, *GRPC, "serve", trial.address, port)
    server = trial.serve(role, port, *command, stdin=subprocess.PIPE)
    yield port
    trial.finish(server)


@case()
def grpc(trial):
    with grpc_server(trial, None, *strace("setsockopt")) as port:
        trial.run(None, *GRPC, "unary", trial.address, port, 0)
    expect_call(trial, "SO_ZEROCOPY")
    expect_call(trial, "TCP_INQ")
    with grpc_server(trial, "server") as port:
        for kind in ("unary", "streaming"):
            trial.run(kind, *GRPC, kind, trial.address, port, trial.seconds)
            trial.expect(kind, 1, MIB)
    trial.expect("server", 2, MIB)


@case()
def nginx_tls(trial):
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "key")
    name = ("-subj", "/CN=server", "-addext", f"subjectAltName=IP:{trial.address}")
    trial.run(None, "openssl", "req", "-x509", *key, *name, "-out", "certificate")
    trial.write(".curlrc", "cacert certificate\n")
    keys = "ssl_certificate certificate; ssl_certificate_key key;"
    port, server = start_nginx(trial, "server", keys, listen="ssl")
    loads.browse(trial, port, scheme="https")
    trial.stop(server, signal.SIGQUIT)
    trial.expect("server", 5, 16 * KIB)
