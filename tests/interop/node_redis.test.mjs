// node-redis, unchanged: with its defaults, and with each version of RESP.

import assert from "node:assert/strict";
import { env } from "node:process";
import { describe, test } from "node:test";

import { createClient } from "redis";

for (const [label, options] of Object.entries({ defaults: {}, resp2: { RESP: 2 }, resp3: { RESP: 3 } })) {
  const connectClient = async (context) => {
    const client = await createClient({ socket: { port: Number(env.RINGPOST_PORT) }, ...options }).connect();
    context.after(() => client.destroy());
    return client;
  };

  describe(`node-redis with ${label}`, () => {
    test("runs raw commands and a transaction", async (context) => {
      const [client, queue] = [await connectClient(context), `node.${label}`];
      assert.equal(await client.sendCommand(["send", queue, "a"]), "OK");
      const transaction = client.multi().addCommand(["recv", queue]).addCommand(["poll", queue]).del([queue, "nowhere"]);
      assert.deepEqual(await transaction.exec(), ["a", null, 1]);
    });

    test("runs the server commands", async (context) => {
      const client = await connectClient(context);
      assert.equal(await client.echo("text"), "text");
      const [seconds] = await client.time();
      assert.ok(Math.abs(Number(seconds) - Date.now() / 1000) < 60);
      const commands = await client.command();
      assert.equal(commands.find(({ name }) => name === "publish").arity, 3);
      assert.equal(await client.commandCount(), commands.length);
    });

    test("subscribes to a channel with spaces, until reset", async (context) => {
      const [subscriber, publisher] = [await connectClient(context), await connectClient(context)];
      const [channel, delivery] = [`node ${label} news`, Promise.withResolvers()];
      await subscriber.subscribe(channel, delivery.resolve);
      assert.deepEqual(await publisher.pubSubChannels(`node ${label} *`), [channel]);
      assert.equal((await publisher.pubSubNumSub(channel))[channel], 1);
      assert.equal(await publisher.publish(channel, "a"), 1);
      assert.equal(await delivery.promise, "a");

      await subscriber.reset();
      assert.equal(await publisher.publish(channel, "b"), 0);
      assert.equal(await subscriber.ping(), "PONG");
    });
  });
}
