// Uses the console as an operator would, in headless Chromium. The Rust tests set the scene.
//
//   drive.js says URL TEXT...             waits until the page shows each text
//   drive.js poison URL PARKED HELD SENT  finds these events, retries the first, then drops it
//
// With SCREENSHOTS set to a folder, it saves the page there in light and in dark.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [scene, url, ...words] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: process.env.TESTKIT_CHROMIUM ?? "/usr/bin/chromium" });
const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
page.setDefaultTimeout(90_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));

/** @type {(part: string, text: string) => Promise<void>} */
const shows = (part, text) => page.locator(part).filter({ hasText: text }).first().waitFor();

/** @type {(text: string, state: string) => Promise<void>} */
async function find(text, state) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
  await shows("#results h2", text);
  await shows("#results .pill", state);
}

/** @param {string} name */
async function photograph(name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

try {
  await page.goto(url);
  if (scene === "says") {
    for (const text of words) await shows(".route", text);
    await photograph(words[0].replaceAll(/\W/g, "-"));
  } else {
    const [parked, held, sent] = words;
    await shows(".finding", "1 event is parked");
    await find(parked, "Parked");
    await find(held, "Held");
    await find(sent, "Sent");
    await shows("#results pre", "<img src=x>");
    assert.equal(await page.locator("#results img").count(), 0);
    await photograph("poison");

    const row = page.locator(".parked tr").filter({ hasText: parked });
    await row.getByRole("button", { name: "Retry" }).click();
    await shows(".parked", "will try 1 event again");
    await row.getByRole("button", { name: "Drop" }).click();
    await page.getByRole("button", { name: "Drop it" }).click();
    await page.locator(".parked").waitFor({ state: "hidden" });
    await find(parked, "Dropped");
    await find(held, "Sent");
  }
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(await page.locator("body").innerText(), faults);
  throw error;
} finally {
  await browser.close();
}
