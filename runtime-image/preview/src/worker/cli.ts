// Runs the code of Remotion's own `still` and `compositions` again and again in one process. Its bundler and its
// browser are replaced, and all else is as it is in the CLI: the options, the lines that it prints, and its errors.
import {bundle} from '../bundle';
import type {CliBundler} from '../cli-hook';
import {deferUnusedPackages, load, reportErrorsByLine} from '../remotion';
import {StepAside} from '../step-aside';
import {argumentsOfCli, parseArguments} from './arguments';
import type {Browser, BrowserOptions, Browsers} from './browsers';

const LOG_LEVEL = 'info';

type CliCommand = (root: string, words: string[], logLevel: string) => Promise<void>;

interface RenderInternals {
  internalOpenBrowser(options: BrowserOptions): Promise<Browser>;
  internalGetCompositions(options: BrowserOptions & {puppeteerInstance?: Browser}): Promise<unknown>;
  SymbolicateableError: new () => Error;
  findRemotionRoot(): string;
}

export class Cli {
  private readonly renderer: RenderInternals;
  private readonly cleanUps: (() => unknown)[] = [];

  constructor(
    private readonly root: string,
    private readonly browsers: Browsers,
  ) {
    deferUnusedPackages(root);
    reportErrorsByLine(root);
    this.renderer = load<{RenderInternals: RenderInternals}>(root, '@remotion/renderer').RenderInternals;

    this.renderer.internalOpenBrowser = (options) => this.browsers.open(options);
    const getCompositions = this.renderer.internalGetCompositions;
    this.renderer.internalGetCompositions = async (options) => {
      const puppeteerInstance = options.puppeteerInstance ?? (await this.browsers.open(options));
      return getCompositions({...options, puppeteerInstance});
    };
    this.loadCli<CliBundler>('setup-cache').bundleOnCli = bundle;
    const cleanUp = this.loadCli<{registerCleanupJob(label: string, job: () => unknown): void}>('cleanup-before-quit');
    cleanUp.registerCleanupJob = (_label, job) => this.cleanUps.push(job);
  }

  private loadCli<Exports>(name: string): Exports {
    return load(this.root, `@remotion/cli/dist/${name}.js`);
  }

  /** Prints the warnings that the CLI would print before every command. */
  async readConfig(): Promise<void> {
    if (this.renderer.findRemotionRoot() !== this.root) {
      throw new StepAside("the command does not run in the project's root");
    }
    type Versions = {validateVersionsBeforeCommand(root: string, logLevel: string): Promise<void>};
    await this.loadCli<Versions>('versions').validateVersionsBeforeCommand(this.root, LOG_LEVEL);
    await this.loadCli<{initializeCli(root: string): Promise<void>}>('initialize-cli').initializeCli(this.root);
  }

  /** The CLI's modules hold the object with its arguments, so that is refilled in place. */
  private setArguments(words: string[]): string[] {
    const parsed = argumentsOfCli(this.root);
    Object.keys(parsed).forEach((name) => delete parsed[name]);
    return Object.assign(parsed, parseArguments(this.root, words))._;
  }

  /** Returns the exit status. It throws if the failure may not be the project's, as when the browser was killed. */
  async run(words: string[]): Promise<number> {
    const [action, ...operands] = this.setArguments(words);
    const command =
      action === 'still'
        ? this.loadCli<{still: CliCommand}>('still').still
        : this.loadCli<{listCompositionsCommand: CliCommand}>('compositions').listCompositionsCommand;
    try {
      await command(this.root, operands, LOG_LEVEL);
      return 0;
    } catch (error) {
      const isFromPage = error instanceof this.renderer.SymbolicateableError;
      // The real CLI would wait just as long again.
      const isTimeout = /^Time(d out|out)\b|timeout \d+ms exceeded/.test((error as Error).message);
      if (!isFromPage && !isTimeout) {
        throw error;
      }
      console.log();
      type Printer = {printError(error: unknown, logLevel: string): Promise<void>};
      await this.loadCli<Printer>('print-error').printError(error, LOG_LEVEL);
      return 1;
    }
  }

  async forgetCommand(): Promise<void> {
    await this.browsers.forgetCommand();
    for (const cleanUp of this.cleanUps.splice(0)) {
      await cleanUp();
    }
  }
}
