// What the console's tests and its screenshot share.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE_MS = 60_000;
const RETRY_MS = 200;

export function launch() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-headless-shell"];
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  const executablePath = process.env.HIGHBAR_CHROMIUM ?? found;
  if (!executablePath) throw new Error("there is no chromium on PATH; tests/run installs it");
  // Playwright's own flags already keep it from calling home.
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * A page, with a list of its script errors, broken policies and requests to anywhere else.
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function open(browser, url, options) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  /** @type {string[]} */
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (said) => {
    if (said.type() === "error" && !said.text().startsWith("Failed to load")) faults.push(said.text());
  });
  page.on("request", (it) => it.url().startsWith(new URL(url).origin) || faults.push(it.url()));
  await page.goto(url);
  return { page, faults };
}

/** @type {(url: string | undefined, words: string[], input?: string | Buffer) => string} */
export const highbar = (url, words, input = "") =>
  execFileSync(String(process.env.HIGHBAR_BIN), [...words, "--url", String(url)], {
    input,
    encoding: "utf8",
    maxBuffer: Infinity,
  });

/** @type {(url: string | undefined, command: string) => Record<string, any>} */
export const displayed = (url, command) =>
  JSON.parse(highbar(url, ["mqsc", "--json"], command)).objects[0];

/** Tries until `check` stops throwing. @param {() => unknown} check */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await setTimeout(RETRY_MS)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * Waits until a queue's page shows what MQSC does, and returns that.
 * @param {import("playwright-core").Page} page
 * @param {string | undefined} url
 * @param {string} queue
 */
export async function agreedFigures(page, url, queue) {
  /** @type {Record<string, any>} */
  let status = {};
  await eventually(async () => {
    const tile = page.getByRole("group", { name: "Messages" }).locator("strong");
    const shown = [await tile.innerText(), ...(await page.locator(".legend [data-keyword]").allInnerTexts())];
    status = displayed(url, `DISPLAY QSTATUS(${queue})`);
    const said = ["CURDEPTH", "RESMSGS", "CHKMSGS", "SWPMSGS"].map((it) => status[it].toLocaleString("en"));
    if (String(shown) !== String(said)) throw new Error(`the page shows ${shown}, and MQSC ${said}`);
  });
  return status;
}

/** Has the Rust test that started this do something. @param {string} deed */
export async function ask(deed) {
  console.log(`PLEASE ${deed}`);
  await once(process.stdin.resume(), "data");
  process.stdin.pause();
}
