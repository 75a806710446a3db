#!/usr/bin/python3 -S
"""A stand-in for nvidia-cuda-mps-control, with the real program's files, replies and statuses.

With -f or -d it is the daemon, which looks for nvidia-cuda-mps-server on PATH. With no argument it
sends the commands on standard input to the daemon. tests/programs/mps-transcript.sh holds it to the
real one. STANDIN_MPS makes the daemon "hang" or "fail" at its start, be "busy" with another user,
or be "deaf" to quit. What it
does goes to the stand-in driver's log too, so that tests can see it.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
import time

FOLDER = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
CONTROL = f"{FOLDER}/control"
PID_FILE = f"{FOLDER}/nvidia-cuda-mps-control.pid"
BEHAVIOUR = os.environ.get("STANDIN_MPS")
MASK = os.environ.get("CUDA_VISIBLE_DEVICES", "")


def note(event):
    path = os.environ["STANDIN_MACHINE"] + ".log"
    if os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK):
        with open(path, "a") as file:
            file.write(f"{os.uname().nodename} {event}\n")


def log(text):
    print(f"[{time.strftime('%F %T')}.000 Control {os.getpid()}] {text}", flush=True)


def is_before_550():
    with open(os.environ["STANDIN_MACHINE"]) as file:
        return json.load(file)["module"] < "550"


def connect():
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        line.connect(CONTROL)
    except OSError:
        return None
    return line


def listen(path, mode):
    if os.path.exists(path):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    os.chmod(path, mode)
    return listener


def send(line, message):
    try:
        line.send(message.encode())
    except OSError:
        pass


def send_commands():
    """A reply is a digit, which becomes the status, and the text to print."""
    status = 0
    for request in sys.stdin.read().splitlines():
        line = connect() or sys.exit("Cannot find MPS control daemon process")
        line.send(request.encode())
        reply = line.recv(4096).decode()
        status = int(reply[0])
        if reply[1:]:
            print(reply[1:])
    sys.exit(status)


class Server:
    """It reports over a pipe that it is ready, and its end closes the pipe."""

    def __init__(self):
        self.pipe, far_end = os.pipe()
        self.served = None
        self.pid = os.fork()
        if self.pid == 0:
            os.dup2(far_end, 0)
            try:
                os.execvp("nvidia-cuda-mps-server", ["nvidia-cuda-mps-server"])
            finally:
                os._exit(1)
        os.close(far_end)
        log(f"Starting new server {self.pid} for user {os.getuid()}")
        note(f"mps-process {self.pid}")

    def fileno(self):
        return self.pipe


class Daemon:
    def __init__(self, listener):
        self.listener = listener
        self.server = None
        self.clients = {}
        self.waiting = []
        self.status = 0

    def run(self):
        while True:
            sources = [self.listener, *self.clients, *filter(None, [self.server])]
            ready = select.select(sources, [], [])[0][-1]
            if ready is self.server:
                self.hear_server()
            elif ready is self.listener:
                self.accept()
            else:
                del self.clients[ready]

    def hear_server(self):
        message = os.read(self.server.pipe, 4096).decode()
        if message:
            self.server.served = message
            log(f"NEW SERVER {self.server.pid}: Ready")
        else:
            status = os.waitstatus_to_exitcode(os.waitpid(self.server.pid, 0)[1])
            log(f"Server {self.server.pid} exited with status {status}")
            self.server, self.status = None, self.status or int(status != 0)
        self.answer_waiting()

    def answer_waiting(self):
        for line, pid in self.waiting:
            send(line, self.server.served if self.server else "refused")
            self.clients[line] = pid
        self.waiting = []

    def accept(self):
        line = self.listener.accept()[0]
        pid, uid, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        words = line.recv(4096).decode().split()
        if words == ["client"]:
            self.admit(line, pid, uid)
        elif words[:1] == ["quit"] and BEHAVIOUR != "deaf":
            self.quit(line, limit=float(words[2]) if words[2:] else None)
        elif words:
            send(line, "0" + self.answer(*words))

    def admit(self, line, pid, uid):
        note(f"mps-client {pid}")
        if os.getuid() not in (0, uid):
            send(line, "refused")
        elif BEHAVIOUR == "busy":
            self.clients[line] = pid
        else:
            self.server = self.server or Server()
            self.waiting.append((line, pid))
            if self.server.served:
                self.answer_waiting()

    def answer(self, command, *arguments):
        if command == "start_server":
            self.server = self.server or Server()
            return ""
        if command == "get_server_list":
            return str(self.server.pid) if self.server else ""
        if command == "get_default_active_thread_percentage":
            return str(float(os.environ.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "100")))
        if command != "get_client_list" and (command != "get_server_status" or is_before_550()):
            return f'Unknown command "{command}"'
        if not self.server or arguments != (str(self.server.pid),):
            return f"Server {arguments[0]} not found"
        if command == "get_client_list":
            return "\n".join(map(str, self.clients.values()))
        return "ACTIVE" if self.server.served else "INITIALIZING"

    def quit(self, line, limit):
        note("mps-quit")
        if self.server:
            os.kill(self.server.pid, signal.SIGTERM)
            if not select.select([self.server], [], [], limit)[0]:
                os.kill(self.server.pid, signal.SIGKILL)
        while self.server:
            self.hear_server()
        for path in filter(os.path.exists, [f"{FOLDER}/log", PID_FILE]):
            os.unlink(path)
        log(f"Exit with status {self.status}")
        self.listener.close()
        send(line, str(self.status))
        sys.exit(self.status)


def become_daemon(detach):
    if connect():
        sys.exit("An instance of this daemon is already running")
    if BEHAVIOUR == "fail":
        sys.exit(f"Cannot access CUDA_MPS_PIPE_DIRECTORY={FOLDER}")
    if len(f"{FOLDER}/control_privileged") > 106:
        sys.exit(1)
    os.makedirs(FOLDER, exist_ok=True)
    listening, signal_listening = os.pipe()
    if detach and os.fork():
        os.close(signal_listening)
        os.read(listening, 1)
        return
    listener = listen(CONTROL, 0o666)
    listen(f"{FOLDER}/control_privileged", 0o755)
    os.umask(0)
    os.close(os.open(f"{FOLDER}/control_lock", os.O_CREAT, 0o666))
    if not os.path.exists(f"{FOLDER}/log"):
        os.mkfifo(f"{FOLDER}/log", 0o777)
    if not is_before_550():
        with open(PID_FILE, "w") as file:
            file.write(str(os.getpid()))
    if detach:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    note(f"mps-process {os.getpid()}")
    note(f"mps-daemon {FOLDER} {MASK}")
    listener.listen(128)
    os.close(signal_listening)
    if BEHAVIOUR == "hang":
        time.sleep(900)
    Daemon(listener).run()


if sys.argv[1:] in (["-f"], ["-d"]):
    become_daemon(detach=sys.argv[1] == "-d")
else:
    send_commands()
