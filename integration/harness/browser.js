// Drives the runtime image's browser. Each line of stdin is one step in JSON, and gets one line of stdout.
const { openBrowser } = require("@remotion/renderer");
const readline = require("node:readline");

const MAX_TRIES = 800;

/** The expression fails while a new page loads, which is no reason to give up. */
async function waitUntil(page, expression) {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const value = await page.evaluate(expression).catch(() => false);
    if (value) return value;
    await new Promise((resolve) => setTimeout(resolve, 250));
  }
  throw new Error(`never true: ${expression}\nthe page shows: ${await page.evaluate("document.body.innerText")}`);
}

async function takeScreenshot(page, { width, scheme }) {
  const send = async (method, parameters) => (await page._client().send(method, parameters)).value;
  await send("Emulation.setEmulatedMedia", { features: [{ name: "prefers-color-scheme", value: scheme }] });
  await page.setViewport({ width, height: 600, deviceScaleFactor: 1 });
  const height = await page.evaluate("document.documentElement.scrollHeight");
  await page.setViewport({ width, height, deviceScaleFactor: 1 });
  return (await send("Page.captureScreenshot", { format: "png" })).data;
}

async function main() {
  const browser = await openBrowser("chrome", { browserExecutable: "node_modules/.remotion/headless-shell" });
  const page = await browser.newPage({ context: () => null, logLevel: "error", indent: false, pageIndex: 0, onBrowserLog: null, onLog: () => {} });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const step = JSON.parse(line);
    let result = null;
    if (step.open) await page.goto({ url: step.open, timeout: 200_000 });
    if (step.until) result = await waitUntil(page, step.until);
    if (step.screenshot) result = await takeScreenshot(page, step.screenshot);
    console.log(`result: ${JSON.stringify(result)}`);
  }
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
