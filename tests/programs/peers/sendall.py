"""sendall.py send|receive ADDRESS PORT COUNT: a writer with a timeout, and a reader that blocks."""

import random
import socket
import sys
import time

BLOCK = random.Random(1).randbytes(2_000_000)

# Small exchanges, so that the connection has left TCP before the bulk begins.
WARM_UP = 300


def send(address, count):
    with socket.create_connection(address, timeout=120) as connection:
        for _ in range(WARM_UP):
            connection.sendall(b"?")
            assert connection.recv(1) == b"!"
            time.sleep(0.005)
        for _ in range(count):
            connection.sendall(BLOCK)
            assert connection.recv(1) == b"!"


def receive(address, count):
    buffer = bytearray(len(BLOCK))
    with socket.create_server(address) as listener, listener.accept()[0] as connection:
        for _ in range(WARM_UP):
            assert connection.recv(1) == b"?"
            connection.sendall(b"!")
        for _ in range(count):
            rest = memoryview(buffer)
            while rest:
                length = connection.recv_into(rest)
                assert length > 0
                rest = rest[length:]
            assert buffer == BLOCK
            buffer.reverse()
            connection.sendall(b"!")


{"send": send, "receive": receive}[sys.argv[1]]((sys.argv[2], int(sys.argv[3])), int(sys.argv[4]))
