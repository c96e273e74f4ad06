// The console at CONSOLE, of the queue manager at HIGHBAR_URL. It has a backlog on DEEP, and no user.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, afterEach, test } from "node:test";
import rhea from "rhea";
import { agreedFigures, displayed, eventually, highbar, launch, open } from "./browser.js";

const { HIGHBAR_URL: amqp, CONSOLE } = process.env;
const home = `http://${CONSOLE}/`;
const MARKUP = `<img src=x onerror="document.title='x'"></pre><script>throw 1</script>`;
const browser = await launch();
const { page, faults } = await open(browser, home);
/** @type {(name: string) => Promise<void>} */
const press = (name) => page.getByRole("button", { name, exact: true }).first().click();
/** @type {(text: string | RegExp, table?: string) => Promise<void>} */
const sees = (text, table) =>
  (table ? page.getByRole("table", { name: table }) : page).getByText(text).first().waitFor();

afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

test("its figures are MQSC's during a backlog", async () => {
  await page.getByRole("link", { name: "DEEP" }).click();
  const before = await agreedFigures(page, amqp, "DEEP");
  assert.ok(before.CURDEPTH === 2500 && before.SWPMSGS > 0);
  await eventually(async () => {
    highbar(amqp, ["get", "DEEP", "--count", "5"]);
    assert.match(await page.getByRole("group", { name: "Outlook" }).innerText(), /Drained in \d/);
  });
  assert.ok((await agreedFigures(page, amqp, "DEEP")).CURDEPTH < 2500);
  assert.match(String(await page.locator("path.line").first().getAttribute("d")), /^M.+L/);
});

test("what clients wrote stays text, and browsing takes nothing", async () => {
  const { hostname: host, port } = new URL(String(amqp));
  highbar(amqp, ["mqsc"], `DEFINE QLOCAL('a/b%') DESCR('<b>bold</b>') MAXDEPTH(32)`);
  const properties = { appltag: "<i>tag</i>" };
  const client = rhea.create_container().connect({ host, port: Number(port), reconnect: false, properties });
  client.on("disconnected", () => {}).on("connection_error", () => {});
  const sender = client.open_sender("a/b%");
  await once(sender, "sendable");
  sender.send({ body: MARKUP, subject: MARKUP, application_properties: { [MARKUP]: 7 } });
  await once(sender, "accepted");
  highbar(amqp, ["put", "a/b%"], Array.from({ length: 29 }, (_, it) => `line ${it}\n`).join(""));

  await page.getByRole("link", { name: "Queues" }).click();
  await page.getByRole("link", { name: "a/b%" }).click();
  await press("Browse");
  await page.locator(".message summary").first().click();
  assert.equal(await page.locator(".message pre").first().innerText(), MARKUP);
  assert.equal(await page.locator(".message dt").getByText(MARKUP).count(), 1);
  await press("Later");
  await sees("line 28");
  await page.getByText("Attributes").click();
  await sees("<b>bold</b>");
  assert.equal(await page.locator("main :is(img, script, i)").count(), 0);
  await page.getByRole("link", { name: "Doctor" }).click();
  await sees("a/b% holds 30 messages");
  for (const name of ["Channels", "Connections"]) {
    await page.getByRole("link", { name }).click();
    await sees("<i>tag</i>");
  }
  await page.getByRole("row", { name: "<i>tag</i>" }).getByRole("button").click();
  await page.getByRole("dialog").getByRole("button", { name: "Stop" }).click();
  await sees("has been stopped");

  await page.goto(`${home}#/queues/${encodeURIComponent("DEEP')\nCLEAR QLOCAL('DEEP")}`);
  await sees("There is no such queue");
  assert.ok(displayed(amqp, "DISPLAY QLOCAL(DEEP)").CURDEPTH > 0);
});

test("a queue is cleared only once that is confirmed", async () => {
  await page.goto(`${home}#/queues/a%2Fb%25`);
  await press("Clear");
  await page.keyboard.press("Enter");
  assert.equal(displayed(amqp, "DISPLAY QLOCAL('a/b%')").CURDEPTH, 30);
  await press("Clear");
  await page.getByRole("dialog").getByRole("button", { name: "Clear" }).click();
  await sees("AMQ8022I");
  assert.equal(displayed(amqp, "DISPLAY QLOCAL('a/b%')").CURDEPTH, 0);
});

test("a sender that has never run can be started and stopped", async () => {
  const { hostname, port } = new URL(String(amqp));
  const sender = `DEFINE CHANNEL(AWAY) CHLTYPE(SDR) CONNAME('${hostname}(${port})') XMITQ(OUT)`;
  highbar(amqp, ["mqsc"], `DEFINE QLOCAL(OUT) USAGE(XMITQ)\n${sender}`);
  await page.goto(`${home}#/channels`);
  await sees("INACTIVE");
  await press("Start");
  await sees(/RETRYING|RUNNING/, "senders");
  await press("Stop");
  await page.getByRole("dialog").getByRole("button", { name: "Stop" }).click();
  await sees("STOPPED", "senders");
  assert.equal(displayed(amqp, "DISPLAY CHSTATUS(AWAY)").STATUS, "STOPPED");
});

test("one of two thousand queues is found by keyboard, in a dark and narrow window", async () => {
  const scripts = Array.from({ length: 8 }, (_, part) =>
    Array.from({ length: 250 }, (_, it) => `DEFINE QLOCAL(MANY.${part}.${it})`).join("\n"));
  const headers = { "Content-Type": "application/json" };
  await Promise.all(scripts.map(async (script) => {
    const answer = await fetch(`${home}api/mqsc`, { method: "POST", headers, body: JSON.stringify({ script }) });
    assert.equal(/** @type {unknown[]} */ (await answer.json()).length, 250);
  }));
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto(`${home}#/queues`);
  await sees(/1–50 of 2,0\d\d/);
  await page.keyboard.type("/many.7.249");
  await sees("1–1 of 1");
  await page.waitForResponse(/overview/);
  assert.equal(await page.locator(":focus").inputValue(), "many.7.249");
  while ((await page.locator(":focus").innerText()) !== "MANY.7.249") await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "MANY.7.249" }).waitFor();
  for (const path of ["", "queues", "queues/DEEP", "connections", "channels", "replication", "mqsc"]) {
    await page.goto(`${home}#/${path}`);
    await page.locator(`[data-key="#/${path}"]`).waitFor();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 375, path);
  }
  assert.equal(await page.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(14, 19, 27)");
});

test("another site's page can neither frame it nor give a command", async () => {
  const site = createServer((_, response) => response.end(`<!doctype html><iframe src="${home}"></iframe>`));
  await once(site.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());
  const { page: other } = await open(browser, `http://127.0.0.1:${port}/`);
  await other.evaluate((url) => {
    const body = JSON.stringify({ script: "CLEAR QLOCAL(DEEP)" });
    const headers = { "Content-Type": "application/json" };
    const modes = /** @type {const} */ (["cors", "no-cors"]);
    return Promise.allSettled(modes.map((mode) => fetch(url, { method: "POST", mode, headers, body })));
  }, `${home}api/mqsc`);
  assert.equal(await other.frames()[1].locator("#notices").count(), 0);
  await other.close();
  site.close();
  assert.ok(displayed(amqp, "DISPLAY QLOCAL(DEEP)").CURDEPTH > 0);
});

test("the prompt runs commands, and the first user brings up the sign-in", async () => {
  await page.goto(`${home}#/mqsc`);
  await page.getByLabel("Command").fill("DISPLAY QLOCAL(*)");
  await page.keyboard.press("Enter");
  await press("More");
  await sees("AFTER(");
  await page.getByLabel("Command").fill("DEFINE USER('ops') PASSWORD('pässwörd') ROUNDS(1000) GROUPS('mqm')");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();

  const { page: secure, faults } = await open(browser, `https://${CONSOLE}/`, { ignoreHTTPSErrors: true });
  await secure.getByLabel("User").fill("ops");
  for (const [password, outcome] of [["guess", "password is wrong"], ["pässwörd", "Deepest queues"]]) {
    await secure.getByLabel("Password").fill(password);
    await secure.keyboard.press("Enter");
    await secure.getByText(outcome).waitFor();
  }
  await secure.reload();
  await secure.getByRole("button", { name: "Sign out" }).click();
  await secure.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.deepEqual(faults, []);
});
