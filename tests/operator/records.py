"""records.py KIND: holds a memfd like the library's (base/record.h) until it is killed."""

import os
import random
import signal
import socket
import struct
import sys

MAGIC = 0x74617453746E6853
SLOT = 256


def header(magic=MAGIC, version=1, used=1, pid=os.getpid()):
    return struct.pack("=QIIi", magic, version, used, pid).ljust(SLOT, b"\0")


def ipv4(host, port):
    address = struct.pack("=H", socket.AF_INET) + struct.pack("!H", port)
    return (address + socket.inet_aton(host)).ljust(28, b"\0")


def record(serial=1, carrier=2, reason=0, shifts=0, device=b"mlx5_0", sent=(1, 0, 1536, 3 << 30)):
    counts = struct.pack("=9Q", *sent, 0, 0, 0, 0, serial)
    ends = ipv4("192.0.2.1", 80) + ipv4("192.0.2.2", 4000)
    state = struct.pack("=5B3xI", carrier, reason, carrier, carrier, 1, shifts).ljust(96, b"\0")
    return counts + ends + state + device.ljust(32, b"\0")


def noise():
    """Random slots with valid address families, so that all of them get printed."""
    generator = random.Random(1)
    slots = [bytearray(generator.randbytes(SLOT)) for _ in range(200)]
    for slot in slots:
        slot[72:74] = struct.pack("=H", socket.AF_INET6)
        slot[100:102] = struct.pack("=H", socket.AF_INET)
    return b"".join(slots)


KINDS = {
    "good": header(used=3) + record() + record(serial=0) + record(2, reason=15, shifts=70000),
    "noise": header(used=0xFFFFFFFF) + noise(),
    "repeats": header(used=3) + record() * 3,
    "cut": header(used=9) + record() + record(serial=2)[:200],
    "empty": b"",
    "foreign": header(magic=1) + record(),
    "inherited": header(pid=1) + record(),
    "newer": header(version=2) + record(),
}

fd = os.memfd_create("shunt-stat")
os.write(fd, KINDS[sys.argv[1]])
if sys.argv[1] == "noise":
    os.ftruncate(fd, 1 << 40)
print("ready", flush=True)
signal.alarm(120)
signal.pause()
