// Spares the project's own bundler work that it has done before. Remotion makes the configuration and starts webpack
// or rspack as always. If nothing has changed, the last bundle is used again; otherwise webpack has its cache in memory.
import fs from 'node:fs';
import path from 'node:path';
import {filesBelow} from '../files';
import {BundleInputs, scratchFolders, type Compilation} from './bundle-inputs';
import {MemoryCache, type CachingCompiler} from './memory-cache';
import {forgetModule} from './modules';

interface Config {
  output: {path: string};
  cache?: false | object;
  module?: object;
  plugins?: unknown[];
  snapshot?: {immutablePaths?: unknown[]};
}

interface Stats {
  compilation: Compilation;
  hasErrors(): boolean;
  toJson(options?: object): object;
}

interface Compiler extends CachingCompiler {
  hooks: {done: {tap(name: string, callback: (stats: Stats) => void): void}};
}

type GetConfig = (request: {resolvedRemotionRoot: string; options?: {rspack?: boolean}}) => Promise<[hash: string, config: Config]>;
type Esbuild = {build(options: object): Promise<{outputFiles?: {text: string}[]}>};
type Internals = {esbuild: Esbuild; cacheExists(root: string, environment: string, hash: string): string};

/** Unlike Remotion's own hash of a configuration, this tells functions and regular expressions apart. */
function textOf(config: Config): string {
  const seen = new WeakSet<object>();
  return JSON.stringify({...config, output: {...config.output, path: ''}}, (_name, value: unknown) => {
    if (typeof value === 'function' || typeof value === 'bigint' || value instanceof RegExp) {
      return String(value);
    }
    if (typeof value !== 'object' || value === null) {
      return value;
    }
    const isRepeated = seen.has(value);
    seen.add(value);
    return isRepeated ? 'repeated' : value;
  });
}

function linkFiles(from: string, to: string): void {
  for (const file of filesBelow(from).filter((found) => fs.statSync(found).isFile())) {
    const link = path.join(to, path.relative(from, file));
    fs.mkdirSync(path.dirname(link), {recursive: true});
    fs.linkSync(file, link);
  }
}

export class Bundler {
  /** The CLI deletes its own folder after each command, so this one has links to the last bundle's files. */
  private readonly keptFolder = path.join(process.env.TMPDIR ?? '', 'last-bundle');
  private cache = new MemoryCache();
  private last: {identity: string; inputs: BundleInputs; canBeReused: boolean} | undefined;
  /** The code of remotion.config.ts, with that of the project's files that it imports. */
  private configCode = '';

  static install(bundlerIndex: string): void {
    const bundler = new Bundler();
    const {BundlerInternals} = require(bundlerIndex) as {BundlerInternals: Internals};
    const {esbuild} = BundlerInternals;
    const build: Esbuild['build'] = async (options) => {
      const result = await esbuild.build(options);
      bundler.configCode = result.outputFiles?.[0]?.text ?? '';
      return result;
    };
    BundlerInternals.esbuild = {...esbuild, build};

    const steps = require(path.join(bundlerIndex, '../bundle.js')) as {getConfig: GetConfig};
    const {getConfig} = steps;
    steps.getConfig = async (request) => {
      const [hash, config] = await getConfig(request);
      const isCacheOnDisk = BundlerInternals.cacheExists(request.resolvedRemotionRoot, 'production', hash) === 'exists';
      return [hash, bundler.adapt(config, {isRspack: request.options?.rspack ?? false, isCacheOnDisk})];
    };
  }

  private adapt(config: Config, {isRspack, isCacheOnDisk}: {isRspack: boolean; isCacheOnDisk: boolean}): Config {
    const identity = this.configCode + textOf(config);
    const last = identity === this.last?.identity && config.cache ? this.last : undefined;
    const changes = last?.inputs.changes() ?? [];
    last?.inputs.expectOutputsOf(process.argv);
    if (last?.canBeReused && changes.length === 0) {
      linkFiles(this.keptFolder, config.output.path);
      // With no entry, the bundler writes nothing.
      return {mode: 'none', entry: {}, output: {path: config.output.path}} as Config;
    }

    if (!last || changes.some((change) => last.inputs.isHiddenFromWebpack(change))) {
      this.cache = new MemoryCache();
    }
    this.last = undefined;
    const startedAt = Date.now();
    const watcher = {
      apply: (compiler: Compiler) =>
        compiler.hooks.done.tap('preview', (stats) => this.keep(stats, config, identity, startedAt)),
    };
    const watched = {...config, plugins: [...(config.plugins ?? []), watcher]};
    if (isRspack) {
      return watched;
    }
    // Webpack would otherwise read all of these folders for a loader that depends on the whole project. A cache that
    // it writes is the CLI's too, and must not trust them.
    const immutablePaths = [...(config.snapshot?.immutablePaths ?? []), ...(isCacheOnDisk ? scratchFolders() : [])];
    // With its unsafe cache, webpack would neither tell where it has looked for a package, nor look again.
    const module = {...config.module, unsafeCache: false};
    return this.cache.addTo({...watched, module, snapshot: {...config.snapshot, immutablePaths}}, isCacheOnDisk);
  }

  private keep(stats: Stats, config: Config, identity: string, startedAt: number): void {
    const modules = [...stats.compilation.modules];
    // A loader may have a cache of its own. Tailwind's would keep a class that the project no longer names.
    modules.flatMap((module) => module.loaders ?? []).forEach(({loader}) => forgetModule(loader));

    const inputs = new BundleInputs(stats.compilation, startedAt);
    inputs.expectOutputsOf(process.argv);
    const canBeReused = !stats.hasErrors() && inputs.areComplete;
    fs.rmSync(this.keptFolder, {recursive: true, force: true});
    if (canBeReused) {
      linkFiles(config.output.path, this.keptFolder);
      // Remotion asks for a description of every module, and reads only the errors.
      const toJson = stats.toJson.bind(stats);
      stats.toJson = () => toJson({all: false, errors: true, warnings: true});
    }
    this.last = {identity, inputs, canBeReused};
  }
}
