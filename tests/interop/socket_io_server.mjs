// A Socket.IO server process with the Redis adapter. It sends its port to the parent process.
// Usage: socket_io_server.mjs node-redis|ioredis

import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";

import { createAdapter } from "@socket.io/redis-adapter";
import Redis from "ioredis";
import { createClient } from "redis";
import { Server } from "socket.io";

const library = process.argv[2];
const port = Number(process.env.RINGPOST_PORT);
const connectClient = () => (library === "ioredis" ? new Redis(port) : createClient({ socket: { port } }).connect());
const [publisher, subscriber] = [await connectClient(), await connectClient()];

const httpServer = createServer();
const server = new Server(httpServer, { adapter: createAdapter(publisher, subscriber, { key: library }) });
server.on("connection", (socket) => {
  socket.on("join", (room, acknowledge) => {
    socket.join(room);
    acknowledge();
  });
  socket.on("broadcast", (room, body) => server.to(room).emit("message", body));
  socket.on("list", async (room, acknowledge) => {
    const sockets = await server.in(room).fetchSockets();
    acknowledge(sockets.map(({ id }) => id));
  });
});

// The reply follows those to the adapter's subscriptions.
await subscriber.ping();
await once(httpServer.listen(0, "127.0.0.1"), "listening");
process.on("disconnect", () => process.exit());
process.send(httpServer.address().port);
