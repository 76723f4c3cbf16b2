"""Workers, the dashboard's requests and health checks, through nginx and HAProxy with their default settings."""

import csv
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from string import Template

TIMEOUT_SECONDS = 30

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:$port;
        location / { proxy_pass http://$upstream; }
    }
}
"""

HAPROXY_CONFIG = """
global
    maxconn 100
    stats socket $directory/stats
defaults
    mode http
    timeout connect 30s
    timeout client 30s
    timeout server 30s
    timeout check 30s
listen health
    bind 127.0.0.1:$port
    option httpchk /health
    server ringpost $upstream check inter 500ms
backend ready
    option httpchk /ready
    server ringpost $upstream check inter 500ms
backend default_path
    option httpchk
    server ringpost $upstream check inter 500ms
"""


def wait_until(description, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"not within {TIMEOUT_SECONDS} s: {description}")
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class ProxyTest(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        flags = ["--port", "0", "--http-port", "0", "--cores", "2", "--data-dir", self.directory / "data"]
        server = self.start_process([os.environ["RINGPOST_BINARY"], *flags], stdout=subprocess.PIPE, text=True)
        self.upstream = server.stdout.readline().split()[-1]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def start_process(self, command, **options):
        environment = {"PATH": os.environ["PATH"]}
        process = self.enterContext(subprocess.Popen(command, cwd=self.directory, env=environment, **options))
        self.addCleanup(process.kill)
        return process

    def start_proxy(self, command, config):
        config_path = self.directory / "proxy.conf"
        config_path.write_text(
            Template(config).substitute(directory=self.directory, port=self.port, upstream=self.upstream)
        )
        self.start_process([*command, config_path])
        wait_until("the proxy listens", lambda: is_listening(self.port))

    def start_nginx(self):
        self.start_proxy(["nginx", "-e", "stderr", "-p", self.directory, "-c"], NGINX_CONFIG)

    def send_request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        self.addCleanup(connection.close)
        connection.request(method, path, body and json.dumps(body), headers or {})
        return self.enterContext(connection.getresponse())

    def count_jobs(self, query):
        return json.load(self.send_request("GET", f"/jobs/count?{query}"))["count"]

    def run_worker(self):
        """Completes three jobs one at a time, then disconnects while it holds a fourth."""
        stream = self.send_request("GET", "/jobs/take?queue=q", headers={"Connection": "close"})
        jobs = (json.loads(line) for line in stream if line.strip())
        for number in range(4):
            job = {"queue": "q", "type": "t", "payload": number}
            self.assertEqual(self.send_request("POST", "/jobs", job).status, 201)
            taken = next(jobs)
            self.assertEqual(taken["payload"], number)
            if number < 3:
                success = {"ids": [f"{taken['id']}:{taken['lease']}"]}
                self.assertEqual(self.send_request("POST", "/jobs/success", success).status, 204)
        self.assertEqual(self.count_jobs("status=in_flight"), 1)
        stream.close()
        wait_until("the job is ready again", lambda: self.count_jobs("status=ready") == 1)

    def read_check_results(self):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self.directory / "stats"))
            client.sendall(b"show stat\n")
            with client.makefile() as lines:
                return {row["# pxname"]: row["check_code"] for row in csv.DictReader(lines) if row["check_code"]}

    def test_worker_receives_each_job_through_nginx(self):
        self.start_nginx()
        self.run_worker()

    def test_dashboard_reads_and_writes_through_nginx(self):
        self.start_nginx()
        for path in ["/", "/dashboard/app.js", "/overview", "/jobs"]:
            self.assertEqual(self.send_request("GET", path).status, 200, path)
        # What a browser sends to a loopback or HTTPS address, and over plain HTTP to any other.
        for evidence in [{"Sec-Fetch-Site": "same-origin"}, {"Ringpost-Dashboard": "1"}]:
            headers = {"Origin": f"http://127.0.0.1:{self.port}", **evidence}
            self.assertEqual(self.send_request("POST", "/queues/q/pause", headers=headers).status, 204)
            self.assertEqual(self.send_request("DELETE", "/jobs?status=dead", headers=headers).status, 200)

    def test_other_sites_are_refused_through_nginx(self):
        self.start_nginx()
        other_site = f"other.example:{self.port}"
        cross_site = {"Origin": f"http://{other_site}"}
        dns_rebinding = {**cross_site, "Host": other_site, "Ringpost-Dashboard": "1"}
        for headers in [cross_site, {**cross_site, "Sec-Fetch-Site": "cross-site"}, dns_rebinding]:
            self.assertEqual(self.send_request("POST", "/queues/q/pause", headers=headers).status, 403, headers)

    def test_haproxy_checks_pass_and_worker_is_served(self):
        self.start_proxy(["haproxy", "-db", "-f"], HAPROXY_CONFIG)
        wait_until("the stats socket exists", (self.directory / "stats").exists)
        wait_until("every check has run", lambda: len(self.read_check_results()) == 3)
        self.assertEqual(self.read_check_results(), {"health": "200", "ready": "200", "default_path": "200"})
        self.run_worker()
