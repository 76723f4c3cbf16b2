// ioredis, unchanged and with its defaults.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { env } from "node:process";
import { test } from "node:test";

import Redis from "ioredis";

async function connect(context) {
  const redis = new Redis(Number(env.RINGPOST_PORT));
  context.after(() => redis.disconnect());
  await once(redis, "ready");
  return redis;
}

test("ioredis runs raw commands", async (context) => {
  const redis = await connect(context);
  const body = Buffer.from([0, 13, 10, 255]);
  assert.equal(await redis.call("send", "io.mail", body), "OK");
  assert.equal(await redis.call("len", "io.mail"), 1);
  assert.ok((await redis.call("queues")).includes("io.mail"));
  assert.deepEqual(await redis.callBuffer("recv", "io.mail"), body);
  assert.equal(await redis.call("poll", "io.mail", 5), null);
  await assert.rejects(redis.call("recv", "nowhere"), /queue not found/);
  assert.equal(await redis.quit(), "OK");
});

test("ioredis pipelines", async (context) => {
  const redis = await connect(context);
  const bodies = Array.from({ length: 500 }, (_, n) => `${n}`);
  await Promise.all(bodies.map((body) => redis.call("send", "io.many", body)));
  assert.deepEqual(await Promise.all(bodies.map(() => redis.call("recv", "io.many"))), bodies);
});

test("ioredis runs a transaction", async (context) => {
  const redis = await connect(context);
  const replies = await redis.multi().call("send", "io.multi", "a").call("recv", "io.multi").del("io.multi").exec();
  assert.deepEqual(replies, [
    [null, "OK"],
    [null, "a"],
    [null, 1],
  ]);
  await assert.rejects(redis.multi().call("send", "io.multi", "b").call("nonsense").exec(), /EXECABORT/);
  await assert.rejects(redis.call("len", "io.multi"), /queue not found/);
});

test("ioredis publishes and subscribes", async (context) => {
  const [listener, publisher] = [await connect(context), await connect(context)];
  assert.equal(await listener.subscribe("io.news", "io.sport"), 2);
  assert.equal(await listener.psubscribe("io.user:*"), 3);

  const heard = Promise.all([once(listener, "message"), once(listener, "pmessage")]);
  assert.equal(await publisher.publish("io.news", "a"), 1);
  assert.equal(await publisher.publish("io.user:7", "b"), 1);
  assert.deepEqual(await heard, [
    ["io.news", "a"],
    ["io.user:*", "io.user:7", "b"],
  ]);

  assert.equal(await listener.punsubscribe(), 2);
  await listener.unsubscribe();
  assert.equal(await publisher.publish("io.news", "c"), 0);
  assert.equal(await listener.ping(), "PONG");
});
