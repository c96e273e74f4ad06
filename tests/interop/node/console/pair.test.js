// The consoles of an HA pair. The first half is active, with a backlog on DEEP.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { agreedFigures, ask, displayed, eventually, launch, open } from "./browser.js";

const { FIRST_URL, SECOND_URL, FIRST_CONSOLE, SECOND_CONSOLE } = process.env;
const browser = await launch();
after(() => browser.close());

/** @type {(address?: string, url?: string) => Promise<Awaited<ReturnType<typeof open>> & { url?: string }>} */
const half = async (address, url) => ({ ...(await open(browser, `http://${address}/#/queues/DEEP`)), url });

/** @type {(it: Awaited<ReturnType<typeof half>>, status: string, pair: string, depth: number) => Promise<void>} */
async function agrees({ page, url }, status, pair, depth) {
  await eventually(async () => {
    const badges = await page.locator("header > .badge").allInnerTexts();
    assert.deepEqual(badges, [status, `HA ${pair}`]);
    const { STATUS, HASTATUS } = displayed(url, "DISPLAY QMSTATUS");
    assert.deepEqual([STATUS, HASTATUS], [status, pair]);
    assert.equal((await agreedFigures(page, url, "DEEP")).CURDEPTH, depth);
  });
}

test("both pages follow a failover and a handover, and are never reloaded", async () => {
  const [first, second] = [await half(FIRST_CONSOLE, FIRST_URL), await half(SECOND_CONSOLE, SECOND_URL)];
  await agrees(first, "RUNNING", "Normal", 1500);
  await agrees(second, "STANDBY", "Normal", 1500);

  await ask("kill the first");
  await first.page.getByText("does not answer. Trying again.").waitFor();
  await agrees(second, "RUNNING", "Remote unavailable", 1600);

  await ask("restart the first");
  await agrees(first, "STANDBY", "Normal", 1600);

  await second.page.getByRole("link", { name: "HA and DR" }).click();
  await second.page.getByRole("button", { name: "Suspend" }).click();
  await second.page.getByRole("dialog").getByRole("button", { name: "Suspend" }).click();
  await agrees(first, "RUNNING", "Remote suspended", 1600);
  await second.page.getByRole("button", { name: "Resume" }).click();
  await agrees(first, "RUNNING", "Normal", 1600);
  assert.deepEqual([...first.faults, ...second.faults], []);
});
