// Opens a page in the runtime image's browser, and prints each of the given texts once the page shows it.
const { openBrowser } = require("@remotion/renderer");

async function main([url, ...texts]) {
  const browser = await openBrowser("chrome", { browserExecutable: "node_modules/.remotion/headless-shell" });
  const page = await browser.newPage({ context: () => null, logLevel: "error", indent: false, pageIndex: 0, onBrowserLog: null, onLog: () => {} });
  await page.goto({ url, timeout: 200_000 });
  // A page that has been loaded again has lost this.
  await page.evaluate("window.isFirstLoad = true");
  for (const text of texts) {
    const isShown = `window.isFirstLoad && document.body.innerText.includes(${JSON.stringify(text)})`;
    for (let tries = 0; !(await page.evaluate(isShown)); tries++) {
      if (tries === 800) throw new Error(`the page shows: ${await page.evaluate("document.body.innerText")}`);
      await new Promise((resolve) => setTimeout(resolve, 250));
    }
    console.log(`shown: ${text}`);
  }
}

main(process.argv.slice(1)).then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
