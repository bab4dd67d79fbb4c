"""Somebody who has a meeting folder, and neither end of the connection.

    stranger.py pose FOLDER     poses as the server of the first client, and never calls
    stranger.py junk FOLDER     calls with nonsense
    stranger.py link FOLDER CLIENT
                                poses as that client, with a link for a door
    stranger.py relay CLIENT_FOLDER SERVER_FOLDER WORD
                                passes all between the two ends, and looks for WORD in their pages

It prints "ready" and what it has done, and ends at SIGTERM or after a minute.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import time

FLOCK = "hhqqi4x"
ROLE = 1 << 23


def say(*words):
    print(*words, flush=True)


def wait_for(function):
    while not (result := function()):
        time.sleep(0.001)
    return result


class Folder:
    def __init__(self, path):
        self.path, self.fd = path, os.open(path, os.O_RDONLY)

    def notice(self):
        asked = struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0)
        kind, _, place, _, _ = struct.unpack(FLOCK, fcntl.fcntl(self.fd, fcntl.F_OFD_GETLK, asked))
        return place if kind != fcntl.F_UNLCK else None

    def post(self, place):
        fcntl.fcntl(self.fd, fcntl.F_OFD_SETLK, struct.pack(FLOCK, fcntl.F_RDLCK, 0, place, 1, 0))

    def door(self):
        return wait_for(lambda: os.listdir(self.path))[0]

    def call(self):
        caller = socket.socket(socket.AF_UNIX)
        wait_for(lambda: caller.connect_ex(f"{self.path}/{self.door()}") == 0)
        return caller


def listen_at(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return listener


def pose(path):
    folder = Folder(path)
    folder.post(wait_for(folder.notice) ^ ROLE)
    say("door", folder.door())
    return folder


def junk(path):
    folder = pose(path)
    answers = b""
    for nonsense in (b"x", bytes(128), b"ShuntInt" + b"\xff" * 120, b"\xff" * 5000):
        with folder.call() as caller, contextlib.suppress(ConnectionError):
            socket.send_fds(caller, [nonsense], [folder.fd] * (len(nonsense) == 1))
            answers += caller.recv(4096)
    say("answered", len(answers))


def link(path, client):
    folder = Folder(path)
    target = listen_at(f"{path}.socket")
    place = wait_for(folder.notice) ^ ROLE
    os.symlink(f"{path}.socket", f"{path}/{client}.shunt-{place:016x}")
    folder.post(place)
    say("linked")
    target.accept()
    say("followed")


def relay(client_path, server_path, word):
    at_client, at_server = Folder(client_path), Folder(server_path)
    client_place, server_place = wait_for(at_client.notice), wait_for(at_server.notice)
    at_client.post(server_place)
    listener = listen_at(f"{server_path}/{at_client.door()}")
    at_server.post(client_place)
    ends = [listener.accept()[0], at_client.call()]
    files = []

    def report(*_):
        pages = [os.pread(file, 8 << 20, 0) for file in files if os.fstat(file).st_size]
        say("pages", len(pages), "words", sum(each.count(word.encode()) for each in pages))
        sys.exit()

    signal.signal(signal.SIGTERM, report)
    with contextlib.suppress(ConnectionError):
        while True:
            source = select.select(ends, [], [])[0][0]
            message, passed, _, _ = socket.recv_fds(source, 4096, 1)
            if not message:
                break
            files += passed
            socket.send_fds(ends[source is ends[0]], [message], passed)


signal.alarm(60)
say("ready")
{"pose": pose, "junk": junk, "link": link, "relay": relay}[sys.argv[1]](*sys.argv[2:])
signal.pause()
