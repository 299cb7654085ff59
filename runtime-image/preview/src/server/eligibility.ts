// Decides, without loading Remotion, whether a still or a listing is one that a worker may try.
import path from 'node:path';
import {changeTimesBelow, readIfPresent} from '../files';
import {hasKnownRemotion, readConfigs} from '../remotion';
import {stepAsideIf} from '../step-aside';
import type {Command} from './wire';

const KNOWN_FLAGS = new Set([
  '--browser-executable',
  '--chromium-executable',
  '--dark-mode',
  '--duration',
  '--env-file',
  '--fps',
  '--frame',
  '--gl',
  '--height',
  '--image-format',
  '--jpeg-quality',
  '--offthreadvideo-cache-size-in-bytes',
  '--output',
  '--overwrite',
  '--props',
  '--public-dir',
  '--quiet',
  '--scale',
  '--timeout',
  '--width',
  '-q',
]);
const FONT_FOLDERS = ['.fonts', '.local/share/fonts', '.config/fontconfig'];
const COMMENT = /^\s*\/\/.*$|^\s*\/\*[^]*?\*\//gm;
const CONFIG_IMPORT = /^import\s*{\s*Config\s*}\s*from\s*["']@remotion\/cli\/config["']$/;
const CONSTANT_SETTING = /^Config\.set(?!Level|LogLevel|Port|RendererPort)\w+\((true|false|[\d.]+|["'][\w./-]*["'])\)$/;

/** A worker reads the configuration once, which is right only if running it again would give the same settings. */
export function isConstantConfig(source: string): boolean {
  const statements = source.replace(COMMENT, '').split(/[;\n]/);
  return statements
    .map((statement) => statement.trim())
    .every((statement) => !statement || CONFIG_IMPORT.test(statement) || CONSTANT_SETTING.test(statement));
}

export function hasOnlyKnownFlags(words: string[]): boolean {
  const flags = words.filter((word) => /^-\D/.test(word));
  return flags.every((flag) => KNOWN_FLAGS.has(flag.replace(/=.*/s, '')));
}

/** Returns all that a worker takes in at its start. A command for which this differs needs a new worker. */
export function workerKeyFor({cwd, argv, env}: Command): string {
  stepAsideIf(!hasOnlyKnownFlags(argv), 'a flag is unknown');
  stepAsideIf(!hasKnownRemotion(cwd), 'Remotion is another version');
  // Without this file the CLI would bundle the video with webpack.
  stepAsideIf(!env.NODE_OPTIONS?.includes('link-browser.cjs'), 'NODE_OPTIONS lacks link-browser.cjs');
  stepAsideIf(env.npm_config_log, 'the CLI refuses npm_config_log');
  const configs = readConfigs(cwd);
  stepAsideIf(!configs.every(isConstantConfig), 'the configuration does more than set constants');
  const others = ['package.json', 'tsconfig.json', '.env'].map((name) => readIfPresent(path.join(cwd, name)));
  const fonts = FONT_FOLDERS.map((folder) => changeTimesBelow(path.join(env.HOME ?? '/', folder)));
  return JSON.stringify({cwd, env, configs, others, fonts});
}
