"""zeromq_requests.py send|receive ADDRESS PORT COUNT: large requests, each of which is checked."""

import random
import sys
import time

import zmq

BLOCK = random.Random(1).randbytes(2_000_000)

# Small exchanges, so that the connection has left TCP before the bulk begins.
WARM_UP = [b"?"] * 300

sends, place = sys.argv[1] == "send", f"tcp://{sys.argv[2]}:{sys.argv[3]}"
with zmq.Context() as context, context.socket(zmq.REQ if sends else zmq.REP) as end:
    (end.connect if sends else end.bind)(place)
    for message in WARM_UP + [BLOCK] * int(sys.argv[4]):
        if sends:
            end.send(message, copy=False)
            assert end.recv() == b"!"
            time.sleep(0.005)
        else:
            assert end.recv() == message
            end.send(b"!")
