// Keeps browsers open from one command to the next, and leaves nothing of a command in them.
import type {EventEmitter} from 'node:events';
import path from 'node:path';
import {browserProfileIn, onLaunch} from '../launches';

/** A listing and a still start a browser with different options, and each of the two is kept. */
const MAX_BROWSERS = 2;
const BLANK_PAGE = {context: () => null, logLevel: 'error', pageIndex: 0, onBrowserLog: null, onLog: () => undefined};

interface Page {
  url(): string;
  close(): Promise<void>;
  _client(): {send(method: string, parameters?: object): Promise<unknown>};
}

interface Browser {
  newPage(options: object): Promise<Page>;
  close(options: {silent: boolean}): Promise<void>;
  connection: {transport: {websocket: EventEmitter}};
}

type OpenBrowser = (options: object) => Promise<Browser>;

/** All pages then run in one process, which keeps the code that it has compiled unless scripts are streamed. */
function withSharedProcess(argv: string[]): string[] {
  const words = argv.map((word) => (word.startsWith('--disable-features=') ? `${word},ScriptStreaming` : word));
  return [...words, '--renderer-process-limit=1'];
}

class KeptBrowser {
  /** What the CLI gets. It can't close the browser through it. */
  readonly handle: Browser;
  /** This stays open, which keeps the pages' process alive. */
  private readonly blankPage: Promise<Page>;
  /** The pages of the current command. */
  private readonly pages = new Set<Page>();
  private readonly origins = new Set<string>();

  constructor(
    private readonly browser: Browser,
    private readonly onLost: () => void,
  ) {
    browser.connection.transport.websocket.on('close', onLost);
    this.blankPage = browser.newPage(BLANK_PAGE);
    const replaced = {newPage: (options: object) => this.newPage(options), close: () => Promise.resolve()};
    this.handle = Object.assign(Object.create(browser) as Browser, replaced);
  }

  private async newPage(options: object): Promise<Page> {
    const page = await this.browser.newPage(options);
    // A new browser would fetch everything again.
    await page._client().send('Network.setCacheDisabled', {cacheDisabled: true});
    const close = page.close.bind(page);
    let closing: Promise<void> | undefined;
    page.close = () => {
      this.origins.add(new URL(page.url()).origin);
      closing ??= close();
      return closing;
    };
    this.pages.add(page);
    return page;
  }

  async clear(): Promise<void> {
    await Promise.all([...this.pages].map((page) => page.close()));
    const session = (await this.blankPage)._client();
    for (const origin of this.origins) {
      await session.send('Storage.clearDataForOrigin', {origin, storageTypes: 'all'});
      await session.send('Network.clearBrowserCookies');
    }
    this.pages.clear();
    this.origins.clear();
  }

  async close(): Promise<void> {
    // A command can fail before this page is ready, and Remotion can't close a browser that is still making one.
    await this.blankPage;
    this.browser.connection.transport.websocket.off('close', this.onLost);
    await this.browser.close({silent: true});
  }
}

export class Browsers {
  /** The one that was used last comes last. */
  private readonly byOptions = new Map<string, Promise<KeptBrowser>>();
  private readonly openNew: OpenBrowser;

  constructor(
    rendererIndex: string,
    /** Remotion would wait for ever on a browser that has died. */
    private readonly onLost: () => void,
  ) {
    const launcher = require(path.join(rendererIndex, '../open-browser.js')) as {internalOpenBrowser: OpenBrowser};
    this.openNew = launcher.internalOpenBrowser;
    launcher.internalOpenBrowser = (options) => this.open(options);
    onLaunch({before: (argv) => (browserProfileIn(argv) ? withSharedProcess(argv) : argv)});
  }

  async clear(): Promise<void> {
    for (const kept of this.byOptions.values()) {
      await (await kept).clear();
    }
  }

  async close(keys: string[] = [...this.byOptions.keys()]): Promise<void> {
    for (const key of keys) {
      const kept = this.byOptions.get(key);
      this.byOptions.delete(key);
      await (await kept)?.close();
    }
  }

  private async open(options: object): Promise<Browser> {
    const key = JSON.stringify(options);
    const kept = this.byOptions.get(key) ?? this.start(options);
    this.byOptions.delete(key);
    this.byOptions.set(key, kept);
    return (await kept).handle;
  }

  private async start(options: object): Promise<KeptBrowser> {
    if (this.byOptions.size >= MAX_BROWSERS) {
      await this.close([...this.byOptions.keys()].slice(0, 1));
    }
    return new KeptBrowser(await this.openNew(options), this.onLost);
  }
}
