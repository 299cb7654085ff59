// What the bundle of the project and the bundle of its packages share: the settings of Remotion's webpack.
import fs from 'node:fs';
import path from 'node:path';
import type * as Esbuild from 'esbuild';
import {load} from '../remotion';
import {StepAside, stepAsideIf} from '../step-aside';

export const TARGET = 'chrome85';
const ASSET = /\.(png|svg|jpg|jpeg|webp|gif|bmp|webm|mp4|mov|mp3|m4a|wav|aac|woff2?|otf|ttf|eot)$/;
/** Left to itself, esbuild also takes kinds of file for which webpack has no rule. */
const KNOWN_SOURCE = /\.(tsx?|jsx?|mjs|cjs|json|css)$/;
const CSS_COMMENT_OR_URL = /\/\*[^]*?\*\/|\burl\(\s*(["']?)(.*?)\1\s*\)/gi;
const REMOTE_IMPORTS_AT_THE_TOP = /^(\s*(\/\*[^]*?\*\/|@import\s*(url\(\s*)?(["'])https?:.*?\4\s*\)?\s*;))*/;
const CSS_FOR_WEBPACK = /@import|image-set\(|content\s*:\s*["'][^"']*url\(|webpackIgnore/i;

export interface Output {
  /** The content of each file, by its name in the bundle's folder. */
  files: Map<string, Uint8Array>;
  /** Each file that was read, and the files that it imports, by their absolute paths. */
  inputs: Map<string, string[]>;
}

export function esbuildOf(root: string): typeof Esbuild {
  return load(root, 'esbuild');
}

/** Returns a script that adds the style sheet to the page, with its files as imports. */
export function scriptForCss(css: string): string {
  const rules = css.replace(REMOTE_IMPORTS_AT_THE_TOP, '');
  stepAsideIf(CSS_FOR_WEBPACK.test(rules), 'a style sheet imports another, or names files in an unusual way');
  const parts: string[] = [];
  let copiedUpTo = 0;
  for (const match of css.matchAll(CSS_COMMENT_OR_URL)) {
    const url = match[2];
    if (url === undefined || /^(https?:|data:|#|\/\/)/.test(url)) {
      continue;
    }
    stepAsideIf(!/^[\w.][\w./@ -]*$/.test(url), `a style sheet names ${url}`);
    parts.push(JSON.stringify(`${css.slice(copiedUpTo, match.index)}url("`));
    parts.push(`require(${JSON.stringify(`./${url}`)})`, JSON.stringify('")'));
    copiedUpTo = match.index + match[0].length;
  }
  parts.push(JSON.stringify(css.slice(copiedUpTo)));
  return `const style = document.createElement('style');
    style.textContent = ${parts.join(' + ')};
    document.head.appendChild(style);`;
}

/** An imported file becomes its whole URL. The second module makes esbuild copy the file. */
const stylesAndAssets: Esbuild.Plugin = {
  name: 'styles-and-assets',
  setup(build) {
    build.onLoad({filter: /\.css$/, namespace: 'file'}, ({path: file}) => {
      stepAsideIf(/\.(modules?|icss)\.css$/.test(file), 'CSS modules get their class names from webpack');
      const css = new TextDecoder().decode(fs.readFileSync(file));
      // This throws for a style sheet that webpack would refuse.
      load<(css: string) => void>(build.initialOptions.absWorkingDir ?? '', 'postcss/lib/parse.js')(css);
      return {contents: scriptForCss(css), loader: 'js'};
    });
    build.onResolve({filter: /^copy:/}, ({importer}) => ({path: importer, namespace: 'copy'}));
    build.onLoad({filter: /./, namespace: 'copy'}, (asset) => ({contents: fs.readFileSync(asset.path), loader: 'file'}));
    build.onLoad({filter: ASSET, namespace: 'file'}, () => ({
      contents: `module.exports = new URL(require('copy:'), location.origin).href;`,
      loader: 'js',
    }));
  },
};

function checkInputs(inputs: Esbuild.Metafile['inputs']): void {
  for (const [file, {imports}] of Object.entries(inputs)) {
    const isFile = !file.includes(':') && !file.startsWith('<');
    stepAsideIf(isFile && !KNOWN_SOURCE.test(file) && !ASSET.test(file), `${file} is of an unusual kind`);
    for (const {original = '', path: found} of imports) {
      const hasOtherEnding = /^\..*\.jsx?$/.test(original) && /\.tsx?$/.test(found);
      stepAsideIf(hasOtherEnding, `webpack does not take ${found} for ${original}`);
    }
  }
}

/** Any error is left for webpack to report in its own words. */
export async function build(root: string, outfile: string, options: Esbuild.BuildOptions): Promise<Output> {
  const building = esbuildOf(root).build({
    ...options,
    absWorkingDir: root,
    outfile,
    bundle: true,
    write: false,
    metafile: true,
    sourcemap: 'linked',
    logLevel: 'silent',
    format: 'iife',
    target: TARGET,
    assetNames: '[hash]',
    resolveExtensions: ['.ts', '.tsx', '.web.js', '.js', '.jsx', '.mjs', '.cjs'],
    mainFields: ['browser', 'module', 'main'],
    conditions: ['webpack', 'production', 'module'],
    define: {'process.env.NODE_ENV': '"production"', global: 'globalThis'},
    // This keeps esbuild from reading tsconfig.json, whose paths webpack does not follow.
    tsconfigRaw: {},
    plugins: [...(options.plugins ?? []), stylesAndAssets],
  });
  const result = await building.catch((error: Error) => {
    throw new StepAside(error.message);
  });
  checkInputs(result.metafile.inputs);
  const absolute = (file: string): string => path.resolve(root, file);
  const inputs = Object.entries(result.metafile.inputs);
  return {
    files: new Map(result.outputFiles.map((file) => [path.basename(file.path), file.contents])),
    inputs: new Map(inputs.map(([file, {imports}]) => [absolute(file), imports.map((found) => absolute(found.path))])),
  };
}
