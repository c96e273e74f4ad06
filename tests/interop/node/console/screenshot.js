// Runs a queue manager whose consumer of ORDERS stops, and takes the console's picture.

import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { highbar, launch, open } from "./browser.js";

const TICK_MS = 100;
const RUN_S = 64;
const CONSUMER_STOPS_S = 22;
/** Each queue's messages a second, their length, and for how long it has a consumer. @type {[string, number, number, number][]} */
const TRAFFIC = [
  ["ORDERS", 400, 7000, CONSUMER_STOPS_S],
  ["PAYMENTS", 120, 1000, RUN_S],
  ["AUDIT", 30, 2000, 0],
];

const program = String(process.env.HIGHBAR_BIN);
const data = mkdtempSync("target/screenshot-");
const settings = ["QMNAME=SHOP.QM1", "MQM=32M", "VOLUME=20G"].flatMap((it) => ["--set", it]);
const anyPort = "127.0.0.1:0";
const server = spawn(program, ["run", "--data", data, "--listen", anyPort, "--http", anyPort, ...settings]);
const children = [server];
process.on("exit", () => {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(data, { recursive: true });
});

let [home, url] = ["", ""];
for await (const line of createInterface(server.stdout)) {
  home ||= line.match(/http:\S+/)?.[0] ?? "";
  if ((url = line.match(/amqp:\S+/)?.[0] ?? "")) break;
}
highbar(url, ["mqsc"], TRAFFIC.map(([queue]) => `DEFINE QLOCAL(${queue})\n`).join(""));

for (const [queue, perSecond, bytes, consumedS] of TRAFFIC) {
  const producer = spawn(program, ["put", queue, "--url", url]);
  const line = `${"x".repeat(bytes)}\n`;
  const wave = () => 1 + 0.2 * Math.sin(Date.now() / 4000 + bytes);
  setInterval(() => producer.stdin.write(line.repeat((wave() * perSecond * TICK_MS) / 1000)), TICK_MS);
  children.push(producer);
  if (consumedS === 0) continue;
  const consumer = spawn(program, ["get", queue, "--wait", "600", "--url", url], { stdio: "pipe" });
  consumer.stdout.resume();
  children.push(consumer);
  if (consumedS < RUN_S) setTimeout(consumedS * 1000).then(() => consumer.kill());
}

const browser = await launch();
const { page } = await open(browser, home, { viewport: { width: 1200, height: 888 } });
await setTimeout(RUN_S * 1000);
await page.screenshot({ path: process.argv[2] });
await browser.close();
process.exit();
