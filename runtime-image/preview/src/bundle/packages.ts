// Bundles what a project imports from node_modules. The result is kept for as long as it is right.
import type * as Esbuild from 'esbuild';
import {snapshotOf} from '../files';
import {packageFile} from '../remotion';
import {stepAsideIf} from '../step-aside';
import {build, type Output} from './esbuild';
import type {Imports} from './imports';
import {KEPT_PACKAGES_FOLDER, KeptPackages} from './kept-packages';

/** Remotion passes on a page's log lines only from a script whose name ends like this. */
export const PACKAGES_SCRIPT = 'packages.bundle.js';
/** Remotion maps their positions with the project's source map, so this script starts below the project's last line. */
const BLANK_LINES = 100_000;
/** The function, in the page, that runs a package on its first import and returns its exports. */
export const GET_PACKAGE = 'globalThis.remotion_getPackage';
export const RUN_BEFORE_PROJECT = [
  '@remotion/bundler/dist/setup-environment.js',
  '@remotion/bundler/dist/setup-sequence-stack-traces.js',
];
export const RUN_AFTER_PROJECT = ['@remotion/bundler/react-shim.js', '@remotion/studio/dist/esm/renderEntry.mjs'];

/** Most edits change what is used of these, and Remotion itself needs nearly all of them. */
const ALWAYS_WHOLE = ['react', 'react/jsx-runtime', 'remotion'];
/** What esbuild leaves of `import.meta`, of a computed import and of webpack's own features. */
const FOR_WEBPACK = /\bimport_meta\d*\.url\b|\b__glob\(|\b__require\.(context|ensure)\b|\b__webpack_public_path__\b/;

const keptPackages = new KeptPackages(KEPT_PACKAGES_FOLDER);

/** Returns a module that imports no more of a package than the project uses. */
function sourceFor(root: string, specifier: string, names: Set<string> | 'all'): string {
  stepAsideIf(/^@remotion\/studio$|[!?:]/.test(specifier), `webpack has its own rule for ${specifier}`);
  const isInternal = [...RUN_BEFORE_PROJECT, ...RUN_AFTER_PROJECT].includes(specifier);
  const from = JSON.stringify(isInternal ? packageFile(root, specifier) : specifier);
  if (names === 'all' || ALWAYS_WHOLE.includes(specifier)) {
    return `import * as all from ${from}; export {all as remotion_wholePackage};`;
  }
  return names.size === 0 ? `import ${from}; export {};` : `export {${[...names].sort().join(', ')}} from ${from};`;
}

function startScript(specifiers: string[]): string {
  const loaders = specifiers.map((name) => `${JSON.stringify(name)}: () => require(${JSON.stringify(`used:${name}`)})`);
  return `const loaders = {${loaders.join(',\n')}};
    ${GET_PACKAGE} = (name) => {
      const used = loaders[name]();
      const members = Object.getOwnPropertyDescriptors(used.remotion_wholePackage ?? used);
      return Object.defineProperties({}, {...members, __esModule: {value: true}});
    };`;
}

function buildPackages(root: string, sources: Map<string, string>): Promise<Output> {
  const plugin: Esbuild.Plugin = {
    name: 'packages',
    setup(builder) {
      builder.onResolve({filter: /^used:/}, ({path}) => ({path: path.slice('used:'.length), namespace: 'used'}));
      builder.onLoad({filter: /./, namespace: 'used'}, ({path}) => ({contents: sources.get(path), resolveDir: root}));
      // The one thing that Remotion's entry point loads later is Studio, which a render never shows.
      builder.onResolve({filter: /^\.\/chunk-/}, ({path, kind, importer}) => {
        const isStudio = kind === 'dynamic-import' && importer.endsWith('/renderEntry.mjs');
        return isStudio ? {path, external: true} : undefined;
      });
    },
  };
  return build(root, PACKAGES_SCRIPT, {
    stdin: {contents: startScript([...sources.keys()]), resolveDir: root},
    banner: {js: '\n'.repeat(BLANK_LINES)},
    // A page loads this much faster. Errors are traced by line, so lines are kept short.
    minifyWhitespace: true,
    lineLimit: 200,
    // A page must have one copy of each of these, whoever imports it and in whichever way.
    alias: {
      react: 'react',
      'react-dom/client': 'react-dom/client',
      remotion: packageFile(root, 'remotion/dist/esm/index.mjs'),
      'remotion/no-react': packageFile(root, 'remotion/dist/esm/no-react.mjs'),
      'remotion/version': packageFile(root, 'remotion/dist/esm/version.mjs'),
    },
    plugins: [plugin],
  });
}

export async function bundlePackages(root: string, imports: Imports): Promise<Output['files']> {
  const specifiers = [...new Set([...imports.keys(), ...ALWAYS_WHOLE])].sort();
  const sources = new Map(specifiers.map((name) => [name, sourceFor(root, name, imports.get(name) ?? 'all')]));
  const key = JSON.stringify([root, ...sources]);
  const kept = keptPackages.find(key);
  if (kept) {
    return kept.files;
  }
  const startedAt = Date.now();
  const output = await buildPackages(root, sources);
  const script = new TextDecoder().decode(output.files.get(PACKAGES_SCRIPT));
  stepAsideIf(FOR_WEBPACK.test(script), 'a package relies on webpack');
  keptPackages.keep({key, files: output.files, snapshot: snapshotOf(root, output.inputs.keys(), startedAt)});
  return output.files;
}
