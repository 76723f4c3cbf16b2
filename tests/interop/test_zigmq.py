"""ZigMQ's own Python client, unchanged."""

import os
import unittest

import zigmq


class ZigMQClient(unittest.TestCase):
    def setUp(self) -> None:
        self.client = self.enterContext(zigmq.Client(port=int(os.environ["RINGPOST_PORT"])))

    def test_ping_and_info(self) -> None:
        self.assertEqual(self.client.ping(), "PONG")
        info = self.client.info()
        self.assertEqual(
            (info.version, info.initial_capacity, info.max_capacity),
            ("0.6.0", 1024, 1_000_000),
        )
        self.assertEqual(self.client.ping(), "PONG")

    def test_queues(self) -> None:
        with self.assertRaises(zigmq.QueueNotFoundError):
            self.client.recv("zig.mail")
        self.client.create_queue("zig.idle")
        self.client.send("zig.mail", "grüße, world")
        self.client.send("zig.mail", b"\x00\xff")
        self.assertEqual(
            [name for name in self.client.queues() if name.startswith("zig.")],
            ["zig.idle", "zig.mail"],
        )
        self.assertEqual(self.client.len("zig.mail"), 2)
        self.assertEqual(self.client.peek("zig.mail"), "grüße, world")
        self.assertEqual(self.client.recv("zig.mail"), "grüße, world")
        self.assertEqual(self.client.recv_bytes("zig.mail"), b"\x00\xff")
        with self.assertRaises(zigmq.EmptyError):
            self.client.recv("zig.mail")

    def test_topics(self) -> None:
        with self.client.subscriber("zig.news", "zig.sport") as subscriber:
            self.assertEqual(self.client.topics()["zig.news"], 1)
            self.assertEqual(self.client.publish("zig.news", "at 9:00"), 1)
            event = subscriber.get()
            self.assertEqual((event.topic, event.message), ("zig.news", "at 9:00"))
            subscriber.unsubscribe()
            self.assertEqual(self.client.publish("zig.sport", "unheard"), 0)
