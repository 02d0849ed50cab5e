// The console's page in headless Chromium, with what every scene needs.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

export const DESKTOP = { width: 1280, height: 860 };
export const PHONE = { width: 390, height: 800 };

const browser = await chromium.launch({ executablePath: process.env.TESTKIT_CHROMIUM ?? "/usr/bin/chromium" });
export const page = await browser.newPage({ viewport: DESKTOP });
page.setDefaultTimeout(90_000);

/** @type {(part: string, text: string) => import("playwright-core").Locator} */
export const part = (selector, text) => page.locator(selector).filter({ hasText: text }).first();

/** @type {(part: string, text: string) => Promise<void>} */
export const shows = (selector, text) => part(selector, text).waitFor();

/** @type {(within: import("playwright-core").Locator, name: string) => Promise<void>} By keyboard. */
export async function press(within, name) {
  await within.getByRole("button", { name, exact: true }).first().press("Enter");
}

/** @param {string} name The button that agrees, which is one Tab from the one that doesn't. */
export async function agree(name) {
  await page.getByRole("dialog").waitFor();
  await page.keyboard.press("Tab");
  assert.equal(await page.locator(":focus").innerText(), name);
  await page.keyboard.press("Enter");
}

/** @type {(text: string, state: string) => Promise<void>} */
export async function find(text, state) {
  await page.getByRole("searchbox", { name: "Event id or key" }).fill(text);
  await page.keyboard.press("Enter");
  await shows("#results h2", text);
  await shows("#results .pill", state);
}

/**
 * Fails if anything that is to be read or pressed is beside a phone's screen. With SCREENSHOTS set to a
 * folder, it saves the page there.
 *
 * @param {string} name
 */
export async function inspect(name) {
  for (const [size, colorScheme] of [
    [PHONE, "light"],
    [DESKTOP, "dark"],
    [DESKTOP, "light"],
  ]) {
    await page.setViewportSize(size);
    const outside = await page.locator("button, .why, .finding, .pill, input").evaluateAll((all) => {
      const isOutside = ({ left, right }) => left < 0 || right > innerWidth;
      return all.filter((one) => isOutside(one.getBoundingClientRect())).map((one) => one.textContent);
    });
    assert.deepEqual(outside, []);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    if (!process.env.SCREENSHOTS) continue;
    await page.emulateMedia({ colorScheme });
    await page.evaluate(() => scrollTo(0, 0));
    const path = `${process.env.SCREENSHOTS}/${name}-${size.width}-${colorScheme}.png`;
    await page.screenshot({ path, fullPage: true });
  }
}

/** @type {(url: string, scene: () => Promise<void>) => Promise<void>} */
export async function play(url, scene) {
  /** @type {string[]} */
  const faults = [];
  // The page shows a refusal or an outage itself.
  const isFault = (message) => message.type() === "error" && !/status of (409|503)/.test(message.text());
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => isFault(message) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));
  try {
    await page.goto(url);
    await scene();
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(await page.locator("body").innerText(), faults);
    throw error;
  } finally {
    await browser.close();
  }
}
