// The dashboard as an operator uses it, in a real browser against a real server.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { startServer } from "./server.mjs";

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
after(() => browser.close());

/** Gives a server and a page. The test fails if the page throws, breaks its policy or asks another origin. */
async function open(context, options) {
  const server = await startServer(options);
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
  page.setDefaultTimeout(60000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /policy|trusted/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(`${server.url}/`) || faults.push(request.url()));
  context.after(async () => {
    await page.screenshot({ path: `screenshots/${context.name.replace(/\W+/g, "-")}.png` });
    await page.close();
    await server.stop();
    assert.deepEqual(faults, []);
  });
  const see = (text) => page.getByText(text).first().waitFor();
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
  const go = (name) => page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name, exact: true }).click();
  const row = (text) => page.getByRole("row").filter({ hasText: text });
  return { server, page, see, press, go, row };
}

test("find a dead job, read its error, retry it and see it run", async (context) => {
  const { server, page, see, press, row } = await open(context);
  const job = '{"queue":"mail","type":"welcome","payload":{"user":3889108265204450030},"retention":{"completed_ms":600000}}';
  const id = await server.deadJob(job, { message: "550 mailbox unavailable", error_type: "SmtpError", backtrace: "at deliver" });
  await server.deadJob({ queue: "mail", type: "digest", payload: { user: 7 } });

  await page.goto(server.url);
  await page.getByRole("link", { name: /^Dead 2/ }).click();
  await see("digest");
  await page.getByLabel("jq filter").fill(".user ==");
  await press("Search");
  await see("invalid jq program");
  await page.getByLabel("jq filter").fill(".user > 100");
  await press("Search");
  await see("1 job");
  assert.equal(await row("digest").count(), 0);

  await page.getByRole("link", { name: /^welcome/ }).click();
  for (const text of ["550 mailbox unavailable", "Attempt 1 · SmtpError", "at deliver", "3889108265204450030"]) await see(text);
  await press("Retry");
  assert.equal((await server.take("mail", 1, 60000))[0].id, id);
  await page.locator(".badge.in_flight").waitFor();
  await server.call("POST", `/jobs/${id}/success`);
  await page.locator(".badge.completed").waitFor();
});

test("names, payloads and errors that hold HTML stay text", async (context) => {
  const { server, page, see, press, go, row } = await open(context);
  const html = (tag) => `"'></td><img/src=x/onerror=alert(1)><marquee>${tag}&amp;%2F#`;
  const job = { queue: html("queue"), type: html("type"), payload: { [html("key")]: html("value") } };
  await server.deadJob(job, { message: html("message"), error_type: html("kind"), backtrace: html("trace") });
  await server.call("PUT", `/crons/${encodeURIComponent(html("group"))}`, { entries: [{ name: html("entry"), expression: "@yearly", job }] });
  await (await server.textConnection()).send(`send ${html("plain")} x`, `sub ${html("topic")}`);

  async function staysText(...tags) {
    for (const tag of tags) await see(html(tag));
    assert.equal(await page.locator("main img, marquee").count(), 0);
  }
  await page.goto(server.url);
  await go("Queues");
  await staysText("plain");
  await go("Topics");
  await staysText("topic");
  await go("Cron");
  await staysText("group", "entry", "type");
  await press("Pause", row("@yearly"));
  await see(`Paused ${html("entry")}`);
  await go("Job queues");
  await see("Oldest ready");
  await press("Pause");
  await see(`Paused ${html("queue")}`);
  await page.getByRole("link", { name: html("queue") }).click();
  await staysText("type", "queue");
  await page.getByRole("link", { name: html("type") }).click();
  await staysText("message", "kind", "trace", "key", "value");
});

test("names that a browser folds out of a path are explained, and spoil nothing else", async (context) => {
  const { server, page, see, press, go, row } = await open(context);
  const entry = (name) => JSON.stringify({ name, expression: "@yearly", job: { queue: "q", type: "t", payload: 1 } });
  await (await server.textConnection()).send(`cron add-entry .. ${entry("e")}`, `cron add-entry plain ${entry(".")}`);

  await page.goto(server.url);
  await go("Cron");
  await see("A browser cannot ask");
  await press("Pause", row("@yearly"));
  await page.getByText("A browser cannot ask").nth(1).waitFor();
  assert.equal((await server.call("GET", "/crons/plain")).paused, false);
});

test("pause, retry and delete reach only what was chosen", async (context) => {
  const { server, page, see, press, go, row } = await open(context);
  for (const queue of ["mail", "mail", "video", "audio"]) await server.deadJob({ queue, type: `${queue}-job`, payload: null });
  await server.call("POST", "/jobs/bulk", { jobs: Array.from({ length: 30 }, (_, n) => ({ queue: "mail", type: `n${n}!`, payload: n })) });
  const count = async (query) => (await server.call("GET", `/jobs/count?${query}`)).count;
  const dialog = page.getByRole("dialog");

  await page.goto(`${server.url}/#/jobs?queue=mail&status=ready`);
  await see("n29!");
  await page.getByRole("link", { name: "Older" }).click();
  await see("n0!");

  await page.getByRole("link", { name: /^Dead/ }).click();
  await see("mail-job");
  await press("Delete all");
  await see("Delete 2 dead jobs?");
  await press("Cancel", dialog);
  assert.equal(await count(""), 34);
  await press("Delete all");
  await press("Delete", dialog);
  await see("Deleted 2 jobs.");
  assert.deepEqual([await count("status=dead"), await count("status=ready")], [2, 30]);

  await page.goto(`${server.url}/#/jobs?queue=video&status=dead`);
  await see("video-job");
  await press("Retry all");
  await press("Retry", dialog);
  await see("Retried 1 job.");

  await page.goto(`${server.url}/#/jobs?status=dead`);
  await page.getByRole("link", { name: /^audio-job/ }).click();
  await press("Delete");
  await press("Delete", dialog);
  await see("No jobs match.");

  await go("Job queues");
  await press("Pause", row("video"));
  await see("Paused video.");
  assert.deepEqual(await server.take("video"), []);
  await press("Resume", row("video"));
  await see("Resumed video.");
  assert.equal((await server.take("video")).length, 1);
});

for (const [verb, pastTense] of [["Delete", "Deleted"], ["Retry", "Retried"]]) {
  test(`${verb} all affects only the counted jobs that still match`, async (context) => {
    const { server, page, see, press } = await open(context);
    const createJob = (queue) => ({ queue, type: "report", payload: null, ready_at: Date.now() + 3600000 });
    const enqueueJobs = (queue, length) => server.call("POST", "/jobs/bulk", { jobs: Array.from({ length }, () => createJob(queue)) });
    const older = await server.call("POST", "/jobs", { ...createJob("mail"), ready_at: 0 });
    const cancelled = await server.call("POST", "/jobs", createJob("mail"));
    await enqueueJobs("mail", 1100);
    await enqueueJobs("video", 99);

    await page.goto(`${server.url}/#/jobs?status=scheduled`);
    await press(`${verb} all`);
    await see(`${verb} 1,200 scheduled jobs?`);
    await enqueueJobs("mail", 300);
    await server.call("PATCH", `/jobs/${older.id}`, { ready_at: Date.now() + 3600000 });
    await server.call("PATCH", `/jobs/${cancelled.id}`, { ready_at: null });
    await press(verb, page.getByRole("dialog"));

    await see(`${pastTense} 1,199 jobs.`);
    assert.equal((await server.call("GET", "/jobs/count?status=scheduled")).count, 301);
    assert.equal((await server.call("GET", `/jobs/${older.id}`)).status, "scheduled");
    assert.equal((await server.call("GET", `/jobs/${cancelled.id}`)).status, "ready");
  });
}

test("the charts follow live traffic, in light and dark", async (context) => {
  const { server, page, see, row } = await open(context);
  const connection = await server.textConnection();
  await page.goto(server.url);
  const legend = (chart, series) => page.locator("section", { hasText: chart }).locator(".dotted", { hasText: series }).locator("b");
  await legend("Messages a second", "Sent").getByText("0", { exact: true }).waitFor();

  const traffic = setInterval(() => connection.send("send orders x"), 100);
  try {
    await legend("Messages a second", "Sent").getByText(/^[1-9]/).waitFor();
    await legend("Request latency", "p50").getByText(/^[\d.]+ [µm]?s$/).waitFor();
  } finally {
    clearInterval(traffic);
  }
  await see("in 1 queue");
  assert.equal(await row("%").count(), 3);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.getByTitle("Light or dark").click();
  assert.equal(await background(), light);

  await server.stop();
  await see("Offline");
});

test("it asks for a token, and can do only what the token's role may", async (context) => {
  const { server, page, see, press } = await open(context, { roles: ["monitor", "admin"] });
  const id = await server.deadJob({ queue: "mail", type: "welcome", payload: "confidential" });
  const status = async () => (await server.call("GET", `/jobs/${id}`)).status;
  async function give(token) {
    await page.getByLabel("Token", { exact: true }).fill(token);
    await press("Use token");
  }

  await page.goto(`${server.url}/#/jobs?id=${id}`);
  await see("This server needs a token");
  await give("not-the-right-token-at-all");
  await see("The server refused that token.");
  assert.equal(await page.getByText("confidential").count(), 0);

  await give(server.tokens.monitor);
  await see("confidential");
  await press("Retry");
  await page.locator(".toast.red", { hasText: "admin" }).waitFor();
  assert.equal(await status(), "dead");

  await page.getByTitle("Access token").click();
  await give(server.tokens.admin);
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await press("Retry");
  await see("The job is ready to run.");
  assert.equal(await status(), "ready");
});
