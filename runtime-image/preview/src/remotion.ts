// The project's own copy of Remotion. This package uses its internals, so it knows one version alone.
import Module from 'node:module';
import path from 'node:path';
import {installedVersion, readIfPresent} from './files';

/** It must be the template's. After an upgrade, compare these sources with Remotion's, and run `make test-remotion`. */
const KNOWN_VERSION = '4.0.520';
const PACKAGES = ['remotion', '@remotion/cli', '@remotion/bundler', '@remotion/renderer', '@remotion/studio'];

export function hasKnownRemotion(root: string): boolean {
  return PACKAGES.every((name) => installedVersion(root, name) === KNOWN_VERSION);
}

/** Returns the source of each file that may configure the CLI. */
export function readConfigs(root: string): string[] {
  return ['remotion.config.ts', 'remotion.config.js'].map((name) => readIfPresent(path.join(root, name)) ?? '');
}

/** Takes a path below node_modules, so that a package's `exports` do not hide its files. */
export function packageFile(root: string, file: string): string {
  return path.join(root, 'node_modules', file);
}

export function load<Exports>(root: string, file: string): Exports {
  return Module.createRequire(__filename)(packageFile(root, file)) as Exports;
}

/** An object that has the given members, and gets any other from what `loadAll` returns. */
function lazyObject(members: object, loadAll: () => object): object {
  return new Proxy(members, {get: (_, name) => Reflect.get(name in members ? members : loadAll(), name)});
}

function loadOnFirstUse(file: string, makeMembers: (loadAll: () => object) => object): void {
  const loadAll = (): object => {
    if (require.cache[file] === placeholder) {
      delete require.cache[file];
    }
    return Module.createRequire(__filename)(file) as object;
  };
  const placeholder = new Module(file);
  placeholder.exports = lazyObject(makeMembers(loadAll), loadAll);
  placeholder.loaded = true;
  require.cache[file] = placeholder;
}

/** Loading Studio and webpack is two thirds of the CLI's start-up, and a render uses next to nothing of them. */
export function deferUnusedPackages(root: string): void {
  const formatBytes = load<object>(root, '@remotion/studio-shared/dist/format-bytes.js');
  const trackSettings = load<object>(root, '@remotion/studio-server/dist/max-timeline-tracks.js');
  loadOnFirstUse(packageFile(root, '@remotion/bundler/dist/index.js'), (loadAll) => ({
    BundlerInternals: lazyObject({esbuild: load(root, 'esbuild')}, () => Reflect.get(loadAll(), 'BundlerInternals')),
  }));
  loadOnFirstUse(packageFile(root, '@remotion/cli/dist/studio.js'), () => ({}));
  loadOnFirstUse(packageFile(root, '@remotion/studio-shared/dist/index.js'), () => ({...formatBytes}));
  loadOnFirstUse(packageFile(root, '@remotion/studio-server/dist/index.js'), (loadAll) => ({
    StudioServerInternals: lazyObject({...formatBytes, ...trackSettings}, () =>
      Reflect.get(loadAll(), 'StudioServerInternals'),
    ),
  }));
}

/** Loads a file that needs only two constants of `remotion`, without the rest of that package and React. */
export function loadWithoutReact<Exports>(root: string, file: string): Exports {
  const remotionFile = packageFile(root, 'remotion/dist/cjs/index.js');
  if (!require.cache[remotionFile]) {
    const version = load<object>(root, 'remotion/dist/cjs/version.js');
    const elementNames = load<object>(root, 'remotion/dist/cjs/get-preview-dom-element.js');
    loadOnFirstUse(remotionFile, (loadAll) => ({
      ...version,
      Internals: lazyObject({...elementNames}, () => Reflect.get(loadAll(), 'Internals')),
    }));
    const exports = load<Exports>(root, file);
    delete require.cache[remotionFile];
    return exports;
  }
  return load(root, file);
}

interface Position {
  line: number | null;
  column: number | null;
}

interface SourceMap {
  originalPositionFor(position: Position & {bias?: number}): Position;
  sourceContentFor(source: string, mayBeMissing: boolean): string | null;
}

/** The source map library's name for the first mapping at or after a position. */
const LEAST_UPPER_BOUND = 2;

/** Remotion's webpack makes source maps with no columns, so an error names the line at which its generated line starts. */
export function reportErrorsByLine(root: string): void {
  type Symbolicator = {symbolicateStackFrame(frame: object, map: SourceMap): object};
  const symbolicator = load<Symbolicator>(root, '@remotion/renderer/dist/symbolicate-stacktrace.js');
  const symbolicate = symbolicator.symbolicateStackFrame;
  symbolicator.symbolicateStackFrame = (frame, map) =>
    symbolicate(frame, {
      originalPositionFor: ({line}) => ({...map.originalPositionFor({line, column: 0, bias: LEAST_UPPER_BOUND}), column: 0}),
      sourceContentFor: (source, mayBeMissing) => map.sourceContentFor(source, mayBeMissing),
    });
}
