// Socket.IO's Redis adapter, unchanged, across two server processes.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { fork } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";

import { io } from "socket.io-client";

/** Starts a server process whose adapter uses `library`, and returns a client that is connected to it. */
async function connectToNewServer(context, library) {
  const server = fork(`${import.meta.dirname}/socket_io_server.mjs`, [library]);
  context.after(() => server.kill());
  const [port] = await once(server, "message");
  const client = io(`http://127.0.0.1:${port}`, { transports: ["websocket"] });
  context.after(() => client.close());
  await once(client, "connect");
  return client;
}

for (const library of ["node-redis", "ioredis"]) {
  test(`Socket.IO over ${library} broadcasts and fetches sockets across servers`, async (context) => {
    const [first, second] = [await connectToNewServer(context, library), await connectToNewServer(context, library)];
    const [room, body] = ["general chat", Buffer.from([0, 13, 10, 255])];
    await second.emitWithAck("join", room);

    const delivery = once(second, "message");
    first.emit("broadcast", room, body);
    assert.deepEqual(await delivery, [body]);

    assert.deepEqual(await first.emitWithAck("list", room), [second.id]);
    await first.emitWithAck("join", room);
    assert.deepEqual((await second.emitWithAck("list", room)).toSorted(), [first.id, second.id].toSorted());
  });
}
