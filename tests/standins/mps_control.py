#!/usr/bin/python3 -S
"""A stand-in for nvidia-cuda-mps-control, after its manual page.

With -f or -d it is the daemon, which starts a server for its first client. With no argument it
sends the commands on standard input to the daemon. STANDIN_MPS makes the daemon "hang" or "fail" at
its start, or be "deaf" to quit. Each process that it starts is logged, so tests can see it end.
"""

import os
import select
import socket
import struct
import sys
import time

FOLDER = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
CONTROL = f"{FOLDER}/control"
BEHAVIOUR = os.environ.get("STANDIN_MPS")


def log(event):
    with open(os.environ["STANDIN_MACHINE"] + ".log", "a") as file:
        file.write(f"{os.uname().nodename} {event}\n")


def connect():
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        line.connect(CONTROL)
    except OSError:
        return None
    return line


def command():
    for request in sys.stdin.read().splitlines():
        line = connect() or sys.exit("Cannot find MPS control daemon process")
        line.send(request.encode())
        print(line.recv(4096).decode().strip())


def start_server():
    """The server leaves the daemon's process group, and would outlive a daemon that is killed."""
    pid = os.fork()
    if pid == 0:
        os.setsid()
        os.execv("/bin/sleep", ["nvidia-cuda-mps-server", "900"])
    log(f"mps-process {pid}")
    return pid


def serve(listener, mask):
    server, clients = None, {}
    while True:
        for ready in select.select([listener, *clients], [], [])[0]:
            if ready is not listener:
                del clients[ready]
                continue
            line = listener.accept()[0]
            words = line.recv(4096).decode().split()
            reply = "Invalid command"
            if words == ["client"]:
                server = server or start_server()
                clients[line] = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                reply = f"mask={mask}"
            elif words == ["get_server_list"]:
                reply = str(server or "")
            elif words[:1] == ["get_client_list"]:
                reply = "\n".join(map(str, clients.values()))
            elif words[:1] == ["quit"] and BEHAVIOUR != "deaf":
                log("mps-quit")
                if server:
                    os.kill(server, 9)
                os.unlink(CONTROL)
                line.send(b"\n")
                return
            try:
                line.send(reply.encode() or b"\n")
            except OSError:
                clients.pop(line, None)


def daemon(detach):
    if connect():
        sys.exit("An instance of this daemon is already running")
    if BEHAVIOUR == "fail" or len(f"{FOLDER}/control_privileged") > 107:
        sys.exit("Cannot bind to the control socket")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(CONTROL)
    listener.listen(128)
    if detach and os.fork():
        return
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    log(f"mps-process {os.getpid()}")
    log(f"mps-daemon {FOLDER} {mask}")
    if BEHAVIOUR == "hang":
        time.sleep(900)
    serve(listener, mask)


if sys.argv[1:] in (["-f"], ["-d"]):
    daemon(detach=sys.argv[1] == "-d")
else:
    command()
