// Answers `npm run typecheck` with TypeScript's native compiler, if that finds nothing wrong. It words some errors
// differently from the project's compiler, so the project's own reports them.
import {execFile} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {promisify} from 'node:util';
import {installedVersion, readIfPresent} from '../files';
import {stepAsideIf} from '../step-aside';
import type {Job} from './wire';

const SCRIPT = 'tsc --noEmit';
const COMPARED_VERSION = '5.9.3';
const NATIVE_COMPILER = path.join(__dirname, `../../../node_modules/@typescript/typescript-linux-${process.arch}/lib/tsc`);
/** The two compilers have different defaults for these, so a project must state them. */
const REQUIRED_OPTIONS = ['target', 'lib', 'module', 'moduleResolution', 'strict', 'esModuleInterop', 'resolveJsonModule'];
const KNOWN_OPTIONS = new Set([
  ...REQUIRED_OPTIONS,
  'allowImportingTsExtensions',
  'forceConsistentCasingInFileNames',
  'isolatedModules',
  'jsx',
  'noEmit',
  'noFallthroughCasesInSwitch',
  'noImplicitAny',
  'noImplicitReturns',
  'noUncheckedIndexedAccess',
  'noUnusedLocals',
  'noUnusedParameters',
  'skipLibCheck',
]);

interface Manifest {
  name?: string;
  version?: string;
  scripts?: Record<string, string>;
}

function readJson<Content>(file: string): Content {
  return JSON.parse(readIfPresent(file) ?? '{}') as Content;
}

/** Returns what npm prints before the script, or steps aside. */
export function checkProject(root: string): string {
  const {name, version, scripts = {}} = readJson<Manifest>(path.join(root, 'package.json'));
  stepAsideIf(scripts.typecheck !== SCRIPT || scripts.pretypecheck || scripts.posttypecheck, `the script is not ${SCRIPT}`);
  stepAsideIf(!name || !version || fs.existsSync(path.join(root, '.npmrc')), 'npm may print something else');
  stepAsideIf(installedVersion(root, 'typescript') !== COMPARED_VERSION, 'TypeScript is another version');

  const config = readJson<{compilerOptions?: object}>(path.join(root, 'tsconfig.json'));
  const options = Object.keys(config.compilerOptions ?? {});
  stepAsideIf('extends' in config || 'references' in config, 'tsconfig.json names other files');
  stepAsideIf(!options.every((option) => KNOWN_OPTIONS.has(option)), 'tsconfig.json has an unusual option');
  stepAsideIf(!REQUIRED_OPTIONS.every((option) => options.includes(option)), 'tsconfig.json relies on a default');
  return `\n> ${name}@${version} typecheck\n> ${SCRIPT}\n\n`;
}

export async function typecheck(job: Job): Promise<number> {
  const heading = checkProject(job.cwd);
  // These two options give the older compiler's defaults.
  const options = ['--noEmit', '--types', '*', '--noUncheckedSideEffectImports', 'false'];
  await promisify(execFile)(NATIVE_COMPILER, options, {cwd: job.cwd, signal: job.signal, killSignal: 'SIGKILL'});
  job.write('stdout', heading);
  return 0;
}
