"""redis-py, unchanged: with its defaults, and with each version of RESP asked for."""

import base64
import os
import time
import unittest
import zlib
from typing import Any, ClassVar

import redis


class Defaults(unittest.TestCase):
    options: ClassVar[dict[str, Any]] = {}

    def setUp(self) -> None:
        self.redis: Any = self.enterContext(redis.Redis(port=int(os.environ["RINGPOST_PORT"]), **self.options))
        self.name = self.id()

    def test_raw_commands(self) -> None:
        self.assertTrue(self.redis.ping())
        self.assertEqual(self.redis.info()["server"], "ringpost")
        self.redis.execute_command("send", self.name, b"\x00\r\n\xff")
        self.assertEqual(self.redis.execute_command("len", self.name), 1)
        self.assertIn(self.name.encode(), self.redis.execute_command("queues"))
        self.assertEqual(self.redis.execute_command("recv", self.name), b"\x00\r\n\xff")
        self.assertIsNone(self.redis.execute_command("poll", self.name, 5))
        with self.assertRaisesRegex(redis.ResponseError, "queue not found"):
            self.redis.execute_command("recv", "nowhere")

    def test_pipeline(self) -> None:
        pipeline = self.redis.pipeline(transaction=False)
        for number in range(500):
            pipeline.execute_command("send", self.name, number).execute_command("recv", self.name)
        self.assertEqual([int(body) for body in pipeline.execute()[1::2]], list(range(500)))

    def test_default_pipeline_returns_the_received_messages(self) -> None:
        for body in ("first", "second"):
            self.redis.execute_command("send", self.name, body)
        pipeline = self.redis.pipeline()
        pipeline.execute_command("recv", self.name).execute_command("recv", self.name)
        self.assertEqual(pipeline.execute(), [b"first", b"second"])

    def test_default_pipeline_with_a_malformed_command_runs_nothing(self) -> None:
        self.redis.execute_command("send", self.name, "kept")
        pipeline = self.redis.pipeline()
        pipeline.execute_command("recv", self.name).execute_command("peek", self.name, 10)
        with self.assertRaisesRegex(redis.ResponseError, "wrong number of arguments"):
            pipeline.execute()
        self.assertEqual(self.redis.execute_command("len", self.name), 1)

    def test_server_commands(self) -> None:
        self.assertEqual(self.redis.echo("text"), b"text")
        self.assertAlmostEqual(self.redis.time()[0], time.time(), delta=60)
        commands = self.redis.command()
        self.assertEqual(commands["publish"]["arity"], 3)
        self.assertEqual(self.redis.command_count(), len(commands))

    def test_delete_counts_queues(self) -> None:
        for name in (self.name, self.name, self.name, f"{self.name}.other"):
            self.redis.execute_command("send", name, "x")
        self.assertEqual(self.redis.delete(self.name, f"{self.name}.other", "nowhere"), 2)

    def test_info_latency_parses_as_strings(self) -> None:
        for _ in range(10):
            self.redis.ping()
            info = self.redis.info("latency")
            self.assertIn("histogram_ping_ns", info)
            for encoded in (value for key, value in info.items() if key.startswith("histogram_")):
                self.assertIsInstance(encoded, str)
                # The first three bytes of HdrHistogram's V2 cookie.
                self.assertEqual(zlib.decompress(base64.b64decode(encoded)[8:])[:3], b"\x1c\x84\x93")

    def test_pubsub_introspection(self) -> None:
        channel = f"{self.name} with spaces".encode()
        listener = self.enterContext(self.redis.pubsub())
        listener.subscribe(channel)
        self.assertEqual(listener.get_message(timeout=30)["type"], "subscribe")
        self.assertEqual(self.redis.pubsub_channels(f"{self.name} *"), [channel])
        self.assertEqual(self.redis.pubsub_numsub(channel, "nowhere"), [(channel, 1), (b"nowhere", 0)])

    def test_publish_and_subscribe(self) -> None:
        listener = self.enterContext(self.redis.pubsub())

        def heard() -> tuple[str, str, object]:
            deadline = time.monotonic() + 30
            while (message := listener.get_message(timeout=1)) is None:
                self.assertLess(time.monotonic(), deadline)
            return message["type"], message["channel"].decode(), message["data"]

        listener.subscribe(self.name)
        self.assertEqual(heard(), ("subscribe", self.name, 1))
        listener.psubscribe(f"{self.name}:*")
        self.assertEqual(heard(), ("psubscribe", f"{self.name}:*", 2))
        time.sleep(self.options.get("health_check_interval", 0) * 1.5)
        self.assertEqual(self.redis.publish(self.name, "a"), 1)
        self.assertEqual(heard(), ("message", self.name, b"a"))
        self.assertEqual(self.redis.publish(f"{self.name}:7", "b"), 1)
        self.assertEqual(heard(), ("pmessage", f"{self.name}:7", b"b"))
        listener.unsubscribe()
        self.assertEqual(heard(), ("unsubscribe", self.name, 1))
        self.assertEqual(self.redis.publish(self.name, "c"), 0)


class Resp2WithHealthChecks(Defaults):
    options: ClassVar[dict[str, Any]] = {
        "protocol": 2,
        "health_check_interval": 1,
        "client_name": "interop",
    }


class Resp3WithHealthChecks(Defaults):
    options: ClassVar[dict[str, Any]] = {
        "protocol": 3,
        "health_check_interval": 1,
        "client_name": "interop",
    }
