// Parses a command's arguments as Remotion's CLI does, and tells from them which browser the command will open.
import {load, packageFile, readConfigs} from '../remotion';
import type {BrowserOptions} from './browsers';

const PARSER = '@remotion/cli/dist/parsed-cli.js';
const BROWSER_SETTING = /\bset(Chrom|Browser|Scale)/;

export type ParsedArguments = Record<string, unknown> & {_: string[]};

/** The object from which the CLI's own modules read their arguments. */
export function argumentsOfCli(root: string): ParsedArguments {
  return load<{parsedCli: ParsedArguments}>(root, PARSER).parsedCli;
}

/** The CLI parses its arguments when that module is loaded, so this loads a second copy. It sets `process.argv` too. */
export function parseArguments(root: string, words: string[]): ParsedArguments {
  argumentsOfCli(root);
  const file = packageFile(root, PARSER);
  const firstModule = require.cache[file];
  delete require.cache[file];
  process.argv.splice(2, Infinity, ...words);
  const parsed = argumentsOfCli(root);
  require.cache[file] = firstModule;
  return parsed;
}

interface Option {
  getValue(sources: {commandLine: ParsedArguments}): {value: unknown};
}

/** Returns nothing if the project's configuration has a say, since reading that needs all of Remotion. */
export function expectedBrowserOptions(root: string, words: string[]): BrowserOptions | undefined {
  if (readConfigs(root).some((config) => BROWSER_SETTING.test(config))) {
    return undefined;
  }
  type Client = {BrowserSafeApis: {options: Record<string, Option>}};
  const {options} = load<Client>(root, '@remotion/renderer/dist/client.js').BrowserSafeApis;
  const commandLine = parseArguments(root, words);
  const valueOf = <Value>(name: string): Value => options[`${name}Option`]?.getValue({commandLine}).value as Value;
  return {
    browserExecutable: valueOf('browserExecutable'),
    chromiumOptions: {
      disableWebSecurity: valueOf('disableWebSecurity'),
      enableMultiProcessOnLinux: valueOf('enableMultiprocessOnLinux'),
      gl: valueOf('gl'),
      headless: valueOf('headless'),
      ignoreCertificateErrors: valueOf('ignoreCertificateErrors'),
      userAgent: valueOf('userAgent'),
      darkMode: valueOf('darkMode'),
    },
    chromeMode: valueOf('chromeMode'),
    forceDeviceScaleFactor: commandLine._[0] === 'still' ? valueOf('scale') : undefined,
  };
}
