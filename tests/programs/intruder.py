"""Plays another user at a test job's rendezvous socket: intruder.py hold|talk NAME."""

import contextlib
import socket
import sys
import time

action, name = sys.argv[1], b"\0" + sys.argv[2].removeprefix("@").encode()
kept = []
if action == "hold":
    for suffix in [b"", b"/over"]:
        kept.append(socket.socket(socket.AF_UNIX))
        kept[-1].bind(name + suffix)
        kept[-1].listen()
else:
    for message in [b"", b"\xff" * 64, b"\x06\x00\x00\x00[1,{}]"]:
        kept.append(socket.socket(socket.AF_UNIX))
        kept[-1].connect(name)
        with contextlib.suppress(ConnectionError):
            kept[-1].sendall(message)
print("ready", flush=True)
time.sleep(60)
