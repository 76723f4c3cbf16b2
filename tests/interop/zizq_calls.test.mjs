// The calls that Zizq's Node client makes: ordinary ones over HTTP/2, while its take stream is open over HTTP/1.1.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { env } from "node:process";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { test } from "node:test";

const url = env.RINGPOST_HTTP_URL;

function connect(context) {
  const session = http2.connect(url);
  context.after(() => session.destroy());
  async function call(method, path, body) {
    const headers = { ":method": method, ":path": path, accept: "application/json" };
    const request = session.request(body ? { ...headers, "content-type": "application/json" } : headers);
    request.end(body && JSON.stringify(body));
    const [response] = await once(request, "response");
    const reply = await text(request);
    return { status: response[":status"], body: reply && JSON.parse(reply) };
  }
  return { session, call };
}

async function* jobsIn(input) {
  for await (const line of createInterface({ input })) {
    if (line) yield JSON.parse(line);
  }
}

async function take(context, query) {
  const request = http.get(`${url}/jobs/take?${query}`, { headers: { accept: "application/x-ndjson" } });
  context.after(() => request.destroy());
  const [response] = await once(request, "response");
  assert.equal(response.headers["content-type"], "application/x-ndjson");
  return jobsIn(response);
}

const job = (queue, payload) => ({ queue, type: "node", payload });

test("a worker streams over HTTP/1.1 and acknowledges over HTTP/2", async (context) => {
  const { call } = connect(context);
  const stream = await take(context, "queue=node.a%2Cnode.b&prefetch=25");
  const numbers = Array.from({ length: 1500 }, (_, n) => n);
  // More at once than the server allows streams, so that some wait their turn.
  const singles = numbers.slice(0, 1200).map((n) => call("POST", "/jobs", job("node.a", n)));
  const bulk = call("POST", "/jobs/bulk", { jobs: numbers.slice(1200).map((n) => job("node.b", n)) });

  const seen = [];
  while (seen.length < numbers.length) {
    const held = [];
    while (held.length < 25) held.push((await stream.next()).value);
    seen.push(...held.map((taken) => taken.payload));
    assert.deepEqual(await call("POST", "/jobs/success", { ids: held.map((taken) => taken.id) }), { status: 204, body: "" });
  }
  assert.ok((await Promise.all([...singles, bulk])).every((reply) => reply.status === 201));
  assert.deepEqual(seen.sort((a, b) => a - b), numbers);
});

test("a failure cut through an emoji is recorded", async (context) => {
  const { call } = connect(context);
  await call("POST", "/jobs", { ...job("node.fail", null), retry_limit: 0 });
  const { id } = (await (await take(context, "queue=node.fail")).next()).value;
  const failed = await call("POST", `/jobs/${id}/failure`, { message: "cut 😀".slice(0, -1), error_type: "Error" });
  assert.equal(failed.body.status, "dead");
  assert.equal((await call("GET", `/jobs/${id}/errors`)).body.errors[0].message, "cut \ufffd");
  assert.deepEqual(await call("POST", "/jobs/success", { ids: [id] }), { status: 422, body: { not_found: [id] } });
});

test("a page of 2,000 ids goes back in one request", async (context) => {
  const { call } = connect(context);
  await call("POST", "/jobs/bulk", { jobs: Array(2000).fill(job("node.page", 1)) });
  const page = await call("GET", "/jobs?queue=node.page&limit=2000");
  const query = new globalThis.URLSearchParams({ queue: "node.page", id: page.body.jobs.map(({ id }) => id).join() });
  assert.deepEqual((await call("PATCH", `/jobs?${query}`, { priority: 1 })).body, { patched: 2000 });
  assert.deepEqual((await call("DELETE", `/jobs?${query}`)).body, { deleted: 2000 });
});

test("cron is registered, paused and deleted", async (context) => {
  const { call } = connect(context);
  const entries = [{ name: "digest", expression: "0 9 1 1 *", timezone: "Europe/London", job: job("node.cron", {}) }];
  assert.equal((await call("PUT", "/crons/node", { entries })).body.entries[0].paused, false);
  assert.equal((await call("PATCH", "/crons/node/entries/digest", { paused: true })).body.paused, true);
  assert.deepEqual(await call("DELETE", "/crons/node"), { status: 204, body: "" });
  assert.deepEqual(await call("HEAD", "/crons/node"), { status: 404, body: "" });
});

test("resetting an HTTP/2 take returns its job, and spares the connection", async (context) => {
  const { session, call } = connect(context);
  const { id } = (await call("POST", "/jobs", job("node.reset", 1))).body;
  const request = session.request({ ":path": "/jobs/take?queue=node.reset" });
  assert.equal((await jobsIn(request).next()).value.id, id);
  request.close(http2.constants.NGHTTP2_CANCEL);
  assert.equal((await (await take(context, "queue=node.reset")).next()).value.id, id);
  assert.equal((await call("POST", `/jobs/${id}/success`)).status, 204);
});
