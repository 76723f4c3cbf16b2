"""redis-cli and redis-benchmark, unchanged."""

import os
import subprocess
import unittest

PORT = ["-p", os.environ["RINGPOST_PORT"]]


def run(tool: str, *arguments: str, stdin: str = "") -> str:
    command = [tool, *PORT, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True, timeout=120).stdout


class RedisTools(unittest.TestCase):
    def test_cli_runs_commands(self) -> None:
        for version in ("-2", "-3"):
            self.assertEqual(run("redis-cli", version, "send", "cli.mail", "two words"), "OK\n")
            self.assertEqual(
                run("redis-cli", version, "--no-raw", "len", "cli.mail"),
                "(integer) 1\n",
            )
            self.assertEqual(run("redis-cli", version, "recv", "cli.mail"), "two words\n")
            self.assertEqual(run("redis-cli", version, "--no-raw", "recv", "cli.mail"), "(nil)\n")
        self.assertIn("server:ringpost", run("redis-cli", "info"))

    def test_cli_reads_a_script(self) -> None:
        self.assertEqual(
            run("redis-cli", stdin="send cli.script a\nrecv cli.script\nping\n"),
            "OK\na\nPONG\n",
        )

    def test_cli_subscribes(self) -> None:
        command = ["timeout", "60", "redis-cli", *PORT, "subscribe", "cli.news"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as listener:
            assert listener.stdout
            try:
                self.assertEqual(
                    [listener.stdout.readline() for _ in range(3)],
                    ["subscribe\n", "cli.news\n", "1\n"],
                )
                self.assertEqual(run("redis-cli", "publish", "cli.news", "hi"), "1\n")
                self.assertEqual(
                    [listener.stdout.readline() for _ in range(3)],
                    ["message\n", "cli.news\n", "hi\n"],
                )
            finally:
                listener.terminate()

    def test_benchmark_runs_our_verbs(self) -> None:
        run("redis-benchmark", "-q", "-n", "2000", "send", "cli.benchmark", "x")
        self.assertEqual(run("redis-cli", "len", "cli.benchmark"), "2000\n")
        self.assertEqual(run("redis-cli", "del", "cli.benchmark"), "1\n")
