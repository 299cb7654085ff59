// Runs the project's own Remotion CLI again and again in one process, each time from its first line. Its bundler and
// its renderer stay loaded.
import {createRequire} from 'node:module';
import {setTimeout as sleep} from 'node:timers/promises';
import {StepAside} from '../step-aside';
import {Browsers} from './browsers';
import {Bundler} from './bundler';
import type {Tool} from './messages';
import {forgetModule} from './modules';

/** These modules hold a command's arguments and the settings of remotion.config.ts, so they are loaded for each. */
const HOLDS_SETTINGS = /\/@remotion\/(cli\/(?!node_modules\/)|renderer\/dist\/(options\/|client\.js$))/;
const SERVER_POLL_MS = 2;

export class RemotionCli implements Tool {
  private readonly browsers: Browsers;

  constructor(
    private readonly script: string,
    onBrowserLost: () => void,
  ) {
    const requireAsCli = createRequire(script);
    // This comes first, because the renderer's index copies the function that it replaces.
    this.browsers = new Browsers(requireAsCli.resolve('@remotion/renderer'), onBrowserLost);
    Bundler.install(requireAsCli.resolve('@remotion/bundler'));
  }

  run(words: string[]): Promise<number> {
    if (words.some((word) => /(^|=)\/(dev|proc)\//.test(word))) {
      throw new StepAside('unsupported', "an argument names one of the command's own open files");
    }
    const files = Object.keys(require.cache).filter((file) => HOLDS_SETTINGS.test(file));
    files.forEach(forgetModule);
    process.argv.splice(1, Infinity, this.script, ...words);
    return new Promise((resolve) => {
      // The CLI must not go on, so this never returns. The error reaches the CLI once the command is answered.
      process.exit = (code): never => {
        resolve(Number(code ?? process.exitCode ?? 0));
        process.exitCode = undefined;
        throw new Error('the command has ended');
      };
      createRequire(this.script)(this.script);
    });
  }

  async cleanUp(code: number): Promise<void> {
    // After a failure, a page may still be at work.
    await (code === 0 ? this.browsers.clear() : this.browsers.close());
    // The CLI does not wait for its HTTP server to close, and the next command must get the same port.
    while (process.getActiveResourcesInfo().includes('TCPServerWrap')) {
      await sleep(SERVER_POLL_MS);
    }
    process.removeAllListeners('SIGINT');
  }
}
