// A real server for one test, on free loopback ports.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** Starts a server that has a token for each of `roles`, or is open to all if there are none. */
export async function startServer({ roles = [], cores = 3 } = {}) {
  const folder = await mkdtemp(join(tmpdir(), "ringpost-dashboard-"));
  const tokens = Object.fromEntries(roles.map((role) => [role, `${role}-${crypto.randomUUID()}`]));
  for (const role of roles) await writeFile(join(folder, role), tokens[role], { mode: 0o600 });
  const grants = roles.map((role) => `[[access.tokens]]\nfile = "${join(folder, role)}"\nroles = ["${role}"]\n`);
  await writeFile(join(folder, "ringpost.toml"), grants.join(""));

  const flags = `--config ringpost.toml --port 0 --http-port 0 --cores ${cores} --data-dir data`.split(" ");
  const child = spawn(process.env.RINGPOST_BINARY, flags, { cwd: folder, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const ports = {};
  for await (const line of createInterface(child.stdout)) {
    ports[line.split(" ")[1]] = Number(line.split(":").at(-1));
    if (ports.listening) break;
  }
  if (!ports.listening) throw new Error("the server did not start");
  const url = `http://127.0.0.1:${ports.http}`;

  /** Calls a route as an administrator. A body that is a string is sent as it is. */
  async function call(method, path, body) {
    const headers = { "Content-Type": "application/json", ...(tokens.admin && { Authorization: `Bearer ${tokens.admin}` }) };
    const response = await fetch(url + path, { method, headers, body: typeof body === "object" ? JSON.stringify(body) : body });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  /** Opens a text connection, as an administrator. Its `send` waits until all the commands are answered. */
  async function textConnection() {
    const socket = connect(ports.listening, "127.0.0.1").on("error", () => {});
    const lines = createInterface(socket).on("error", () => {})[Symbol.asyncIterator]();
    async function send(...commands) {
      socket.write([...commands, "ping", ""].join("\r\n"));
      const replies = [];
      for (let line; (line = (await lines.next()).value) !== "+PONG"; replies.push(line)) {
        if (line === undefined) throw new Error("the server closed the connection");
      }
      return replies;
    }
    if (tokens.admin) await send(`auth ${tokens.admin}`);
    return { send };
  }

  const worker = await textConnection();

  /** Takes ready jobs, as a worker would. */
  async function take(queue, count = 1, waitMs = 0) {
    const [, jobs] = await worker.send(`take ${queue} ${count} ${waitMs}`);
    return jobs ? JSON.parse(jobs) : [];
  }

  /** Enqueues a job and has it fail for good. */
  async function deadJob(job, failure = { message: "failed" }) {
    const { id, queue } = await call("POST", "/jobs", job);
    await take(queue);
    await call("POST", `/jobs/${id}/failure`, { ...failure, kill: true });
    return id;
  }

  async function stop() {
    child.kill("SIGKILL");
    await exited;
    await rm(folder, { recursive: true, force: true });
  }

  return { url, tokens, call, textConnection, take, deadJob, stop };
}
