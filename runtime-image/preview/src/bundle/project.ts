// Bundles the project's own files. It takes milliseconds, so it is done again for every command.
import fs from 'node:fs';
import path from 'node:path';
import type * as Esbuild from 'esbuild';
import {readIfPresent} from '../files';
import {stepAsideIf} from '../step-aside';
import {TARGET, build, esbuildOf, type Output} from './esbuild';
import {addImports, type Imports} from './imports';
import {GET_PACKAGE, RUN_AFTER_PROJECT, RUN_BEFORE_PROJECT} from './packages';

/** These mean something of their own to webpack. The last is an import whose path is computed. */
const FOR_WEBPACK = [
  /\brequire\s*(\(|\.\w)/,
  /\bmodule\.(exports|hot|id)\b|^\s*exports\.\w/m,
  /\bimport\.meta\b/,
  /\b(__webpack_|__dirname\b|__filename\b)/,
  /\bimport\((?!\s*(["'])[^"']*\1\s*\))/,
];

const RE_EXPORT = /\bexport\s*(\*|{[^}]*})[^;'"]*\bfrom\s*["']/;
const PARSING = /(?<!JSON|Date)\.(parse|safeParse)(Async)?\(/;

export interface ProjectBundle extends Output {
  packageImports: Imports;
}

/**
 * Each file becomes a function of its own. esbuild would otherwise turn `const` into `var` and rename what two files
 * both declare, and a constant that is used too early would no longer be an error.
 */
async function compile(root: string, file: string, source: string, tsconfig: string | undefined): Promise<string> {
  const isForWebpack = FOR_WEBPACK.some((pattern) => pattern.test(source));
  stepAsideIf(isForWebpack || /\.[cm]js$/.test(file), `${file} is not a plain ES module`);
  const {code} = await esbuildOf(root).transform(source, {
    loader: file.endsWith('.ts') ? 'ts' : 'tsx',
    target: TARGET,
    tsconfigRaw: tsconfig,
    format: 'cjs',
    supported: {'dynamic-import': false},
    sourcemap: 'inline',
    sourcefile: path.basename(file),
    banner: '(function () { "use strict";',
    footer: '})();',
  });
  return code;
}

function importsItself(file: string, {inputs}: Output): boolean {
  const reached = new Set(inputs.get(file));
  for (const other of reached) {
    inputs.get(other)?.forEach((next) => reached.add(next));
  }
  return reached.has(file);
}

export async function bundleProject(root: string, entry: string): Promise<ProjectBundle> {
  const manifest = JSON.parse(readIfPresent(path.join(root, 'package.json')) ?? '{}') as object;
  for (const field of ['type', 'sideEffects', 'browser', 'imports', 'exports']) {
    stepAsideIf(field in manifest, `package.json has "${field}"`);
  }
  const tsconfig = readIfPresent(path.join(root, 'tsconfig.json'));
  const imports: Imports = new Map();
  const packages = new Set<string>();
  const sources = new Map<string, string>();
  const plugin: Esbuild.Plugin = {
    name: 'project',
    setup(builder) {
      builder.onResolve({filter: /^[^./]/}, ({path: specifier}) => {
        if (specifier === 'copy:') {
          return undefined;
        }
        packages.add(specifier);
        // The quotes keep esbuild from reading anything into the name's ending.
        return {path: JSON.stringify(specifier), namespace: 'package'};
      });
      builder.onLoad({filter: /./, namespace: 'package'}, ({path: quotedName}) => ({
        contents: `module.exports = ${GET_PACKAGE}(${quotedName});`,
      }));
      builder.onLoad({filter: /\.(tsx?|jsx?|[cm]js)$/, namespace: 'file'}, async ({path: file}) => {
        stepAsideIf(file.includes('/node_modules/'), `${file} is imported by its path`);
        const source = new TextDecoder().decode(fs.readFileSync(file));
        sources.set(file, source);
        const contents = await compile(root, file, source, tsconfig);
        addImports(imports, contents);
        return {contents, loader: 'js'};
      });
    },
  };
  const start = [...RUN_BEFORE_PROJECT, entry, ...RUN_AFTER_PROJECT].map((file) => `require(${JSON.stringify(file)});`);
  const output = await build(root, 'bundle.js', {stdin: {contents: start.join('\n'), resolveDir: root}, plugins: [plugin]});
  for (const [file, source] of sources) {
    // Webpack looks through a re-export, which can change the order in which a circle's files run.
    stepAsideIf(RE_EXPORT.test(source) && importsItself(file, output), `${file} re-exports within a circle`);
    // Webpack leaves out the file that gives zod its English messages.
    stepAsideIf(packages.has('zod') && PARSING.test(source), `${file} may show zod's messages`);
  }
  const packageImports: Imports = new Map([...packages].map((name) => [name, imports.get(name) ?? new Set()]));
  return {...output, packageImports};
}
