// Keeps browsers open from one command to the next, and leaves nothing of a command in them.
import type {EventEmitter} from 'node:events';
import {load} from '../remotion';

/** A listing and a still start a browser with different options, and each of the two is kept. */
const MAX_BROWSERS = 2;

export interface Page {
  url(): string;
  close(): Promise<void>;
  _client(): {send(method: string, parameters?: object): Promise<unknown>};
}

export interface Browser {
  newPage(options: object): Promise<Page>;
  close(options: {silent: boolean}): Promise<void>;
}

interface RealBrowser extends Browser {
  connection: {transport: {websocket: EventEmitter}};
}

/** The arguments of Remotion's `internalOpenBrowser` that make one browser differ from another. */
export interface BrowserOptions {
  browserExecutable: string | null;
  chromiumOptions: object;
  chromeMode: string;
  forceDeviceScaleFactor?: number;
}

type Launcher = {internalOpenBrowser(options: BrowserOptions): Promise<RealBrowser>};

const BLANK_PAGE = {context: () => null, logLevel: 'error', pageIndex: 0, onBrowserLog: null, onLog: () => undefined};

class KeptBrowser {
  private readonly closings: Promise<void>[] = [];
  private readonly origins = new Set<string>();
  /** What the CLI gets. It can't close the browser through it. */
  readonly handle: Browser = {newPage: (options) => this.newPage(options), close: () => Promise.resolve()};

  constructor(
    readonly browser: RealBrowser,
    /** This stays open, which keeps the renderer process and its compiled code alive. */
    private readonly blankPage: Promise<Page>,
  ) {}

  private async newPage(options: object): Promise<Page> {
    const page = await this.browser.newPage(options);
    // A new browser would fetch everything again.
    await page._client().send('Network.setCacheDisabled', {cacheDisabled: true});
    const close = page.close.bind(page);
    page.close = () => {
      this.origins.add(new URL(page.url()).origin);
      this.closings.push(close());
      return Promise.resolve();
    };
    return page;
  }

  async forgetCommand(): Promise<void> {
    await Promise.all(this.closings.splice(0));
    const session = (await this.blankPage)._client();
    for (const origin of this.origins) {
      await session.send('Storage.clearDataForOrigin', {origin, storageTypes: 'all'});
      await session.send('Network.clearBrowserCookies');
    }
    this.origins.clear();
  }
}

export class Browsers {
  /** The one that was used last comes last. */
  private readonly byOptions = new Map<string, Promise<KeptBrowser>>();

  constructor(
    private readonly root: string,
    /** Remotion would wait for ever on a browser that has died. */
    private readonly onLost: () => void,
  ) {}

  async open(options: BrowserOptions): Promise<Browser> {
    const {browserExecutable, chromiumOptions, chromeMode, forceDeviceScaleFactor} = options;
    const key = JSON.stringify({browserExecutable, chromiumOptions, chromeMode, forceDeviceScaleFactor});
    const kept = this.byOptions.get(key) ?? this.start(options);
    this.byOptions.delete(key);
    this.byOptions.set(key, kept);
    return (await kept).handle;
  }

  /** If this fails, so does the command that wants this browser, and it is then left to the real CLI. */
  openAhead(options: BrowserOptions): void {
    const refuseDownload = (): never => {
      throw new Error('the browser is missing');
    };
    const otherArguments = {indent: false, viewport: null, logLevel: 'info', onBrowserDownload: refuseDownload};
    this.open({...otherArguments, ...options}).catch(() => undefined);
  }

  async forgetCommand(): Promise<void> {
    for (const kept of this.byOptions.values()) {
      await (await kept).forgetCommand();
    }
  }

  private async start(options: BrowserOptions): Promise<KeptBrowser> {
    const [oldest] = this.byOptions;
    if (oldest && this.byOptions.size >= MAX_BROWSERS) {
      const [key, kept] = oldest;
      this.byOptions.delete(key);
      const {browser} = await kept;
      browser.connection.transport.websocket.off('close', this.onLost);
      await browser.close({silent: true});
    }
    const browser = await load<Launcher>(this.root, '@remotion/renderer/dist/open-browser.js').internalOpenBrowser(options);
    browser.connection.transport.websocket.on('close', this.onLost);
    return new KeptBrowser(browser, browser.newPage(BLANK_PAGE));
  }
}
