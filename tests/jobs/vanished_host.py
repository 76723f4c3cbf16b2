"""Workers whose packets are all dropped lose their jobs within a minute; one that only stops reading keeps its own.

Run by `tests/jobs/run`, in a network namespace of its own.
"""

import http.client
import json
import socket
import subprocess
import sys
import time

DEADLINE_SECONDS = 60
STALL_SECONDS = 90
JOBS_EACH = 5
# Five of these overfill every buffer between the server and a worker that does not read.
LARGE = "x" * 1_000_000


def call(port: int, method: str, path: str, body: object = None) -> bytes:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, None if body is None else json.dumps(body))
    response = connection.getresponse()
    reply = response.read()
    connection.close()
    assert response.status < 300, reply
    return reply


def in_flight(port: int, queue: str) -> int:
    return int(json.loads(call(port, "GET", f"/jobs/count?queue={queue}&status=in_flight"))["count"])


def worker(port: int, request: str) -> socket.socket:
    """Sends one request, and never reads."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", port))
    connection.sendall(request.encode())
    return connection


def stream(port: int, queue: str) -> socket.socket:
    return worker(port, f"GET /jobs/take?queue={queue}&prefetch={JOBS_EACH} HTTP/1.1\r\nHost: localhost\r\n\r\n")


def drop_packets(connections: list[socket.socket]) -> None:
    ports = ", ".join(str(connection.getsockname()[1]) for connection in connections)
    rules = f"""
        table inet vanish {{
            chain input {{
                type filter hook input priority 0
                tcp sport {{ {ports} }} drop
                tcp dport {{ {ports} }} drop
            }}
        }}"""
    subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)


def check(http_port: int, text_port: int) -> None:
    # Before Linux 6.15 the kernel probes a shut window too seldom for the deadline.
    kernel = tuple(int(part) for part in subprocess.check_output(["uname", "-r"], text=True).split(".")[:2])
    vanishing = {"stream": "small", "verbs": "small"} | ({"stalled-stream": LARGE} if kernel >= (6, 15) else {})
    living = {"live-stream": LARGE, "live-verbs": LARGE, "live-quiet-verbs": "small"}
    workers = {}
    for queue, payload in (vanishing | living).items():
        call(http_port, "POST", "/jobs/bulk", {"jobs": [{"queue": queue, "type": "t", "payload": payload}] * JOBS_EACH})
        by_verbs = queue.endswith("verbs")
        workers[queue] = worker(text_port, f"take {queue} {JOBS_EACH}\r\n") if by_verbs else stream(http_port, queue)
    started = time.monotonic()
    time.sleep(15)
    assert all(in_flight(http_port, queue) == JOBS_EACH for queue in workers)

    drop_packets([workers[queue] for queue in vanishing])
    dropped = time.monotonic()
    for queue in vanishing:
        with stream(http_port, queue) as successor, successor.makefile("rb") as lines:
            successor.settimeout(DEADLINE_SECONDS)
            jobs = 0
            while jobs < JOBS_EACH:
                jobs += lines.readline().startswith(b"{")
                assert time.monotonic() - dropped < DEADLINE_SECONDS, f"{queue} still holds its jobs"
        print(f"{queue}: handed on after {time.monotonic() - dropped:.0f} s")

    time.sleep(max(0, started + STALL_SECONDS - time.monotonic()))
    for queue in living:
        assert in_flight(http_port, queue) == JOBS_EACH, f"{queue} lost its jobs"
        print(f"{queue}: still holds its jobs after {STALL_SECONDS} s")


def main() -> None:
    command = [sys.argv[1], "--memory", "--port", "0", "--http-port", "0", "--cores", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            http_port, text_port = (int(server.stdout.readline().rsplit(":", 1)[1]) for _ in range(2))
            check(http_port, text_port)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
