"""memcached_client.py ADDRESS PORT SECONDS: stores values of many sizes and reads them back."""

import concurrent.futures
import random
import socket
import sys
import time

CLIENTS = 3
address, port, seconds = sys.argv[1:]


def work(number):
    chance = random.Random(number)
    with socket.create_connection((address, port)) as server, server.makefile("rb") as answers:
        end = time.monotonic() + int(seconds)
        while time.monotonic() < end:
            key = b"%d-%d" % (number, chance.randrange(20))
            value = chance.randbytes(chance.randrange(1 << chance.randrange(1, 18)))
            server.sendall(b"set %s 0 0 %d\r\n%s\r\nget %s\r\n" % (key, len(value), value, key))
            wanted = b"STORED\r\nVALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(value), value)
            if answers.read(len(wanted)) != wanted:
                sys.exit(f"a wrong answer for {key}")


with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
    list(pool.map(work, range(CLIENTS)))
