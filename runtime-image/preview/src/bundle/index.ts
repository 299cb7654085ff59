// Makes the folder that Remotion serves to the browser, with esbuild in the place of webpack.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {load, loadWithoutReact, packageFile} from '../remotion';
import {stepAsideIf} from '../step-aside';
import {PACKAGES_SCRIPT, bundlePackages} from './packages';
import {bundleProject} from './project';

const PUBLIC_URL = './public';
const MAX_LISTED_PUBLIC_FILES = 10_000;
/** esbuild needs this process's answers to its first questions before it can go on by itself. */
const FIRST_QUESTIONS_MS = 15;

let earlyBundle: Promise<unknown> | undefined;

interface Progress {
  bundling: {progress: number; doneIn: number | null};
  copying: {bytes: number; doneIn: number | null};
}

/** The arguments of the CLI's `bundleOnCli`. */
export interface BundleRequest {
  fullPath: string;
  remotionRoot: string;
  publicDir: string | null;
  publicPath: string | null;
  outDir: string | null;
  rspack: boolean;
  logLevel: string;
  audioLatencyHint: string | null;
  onDirectoryCreated(folder: string): void;
  onProgressCallback(progress: Progress): void;
}

interface PageWriter {
  indexHtml(page: object): string;
}

interface CliConfig {
  ConfigInternals: {
    getWebpackOverrideFn(): unknown;
    getBundlerOverrideFn(): unknown;
    defaultOverrideFunction: unknown;
    defaultBundlerOverrideFunction: unknown;
  };
}

function checkSettings(request: BundleRequest): void {
  const {ConfigInternals: config} = load<CliConfig>(request.remotionRoot, '@remotion/cli/dist/config/index.js');
  stepAsideIf(config.getWebpackOverrideFn() !== config.defaultOverrideFunction, 'webpack is overridden');
  stepAsideIf(config.getBundlerOverrideFn() !== config.defaultBundlerOverrideFunction, 'the bundler is overridden');
  stepAsideIf(request.rspack || request.publicPath || request.outDir, 'an option is for the bundler');
  stepAsideIf(!fs.readFileSync(request.fullPath, 'utf8').includes('registerRoot'), 'the entry point registers nothing');
}

function indexPage(request: BundleRequest, publicFolder: string): string {
  const root = request.remotionRoot;
  const {indexHtml} = loadWithoutReact<PageWriter>(root, '@remotion/bundler/dist/index-html.js');
  const {readRecursively} = load<{readRecursively(folder: object): object[]}>(
    root,
    '@remotion/bundler/dist/read-recursively.js',
  );
  const {getRenderDefaults} = load<{getRenderDefaults(logLevel: string): {sampleRate?: number}}>(
    root,
    '@remotion/cli/dist/get-render-defaults.js',
  );
  const renderDefaults = getRenderDefaults(request.logLevel);
  const listing = {folder: '.', startPath: publicFolder, staticHash: PUBLIC_URL, limit: MAX_LISTED_PUBLIC_FILES};
  const page = indexHtml({
    mode: 'bundle',
    title: 'Remotion Bundle',
    projectName: path.basename(root),
    remotionRoot: root,
    publicPath: './',
    staticHash: PUBLIC_URL,
    publicFolderExists: PUBLIC_URL,
    publicFiles: readRecursively(listing),
    includeFavicon: true,
    logLevel: 'info',
    renderDefaults,
    sampleRate: renderDefaults.sampleRate ?? 48_000,
    audioLatencyHint: request.audioLatencyHint ?? 'playback',
    numberOfAudioTags: 0,
    experimentalKeepAudioContextAlive: false,
    packageManager: 'unknown',
    // The rest is for Studio alone.
    editorName: null,
    fileSystemPlatform: null,
    gitSource: null,
    inputProps: null,
    installedDependencies: null,
    renderQueue: null,
    studioServerCommand: null,
  });
  return page.replace('<script src="./bundle.js">', `<script src="./${PACKAGES_SCRIPT}"></script>$&`);
}

/** Returns a new temporary folder, which the CLI removes. It makes none if it steps aside. */
export async function bundle(request: BundleRequest): Promise<string> {
  const startedAt = Date.now();
  const root = request.remotionRoot;
  checkSettings(request);
  const project = await bundleProject(root, request.fullPath);
  await earlyBundle;
  const packageFiles = await bundlePackages(root, project.packageImports);
  const publicFolder = path.resolve(root, request.publicDir ?? 'public');
  const page = indexPage(request, publicFolder);

  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'remotion-bundle-'));
  request.onDirectoryCreated(folder);
  for (const [name, content] of [...packageFiles, ...project.files]) {
    fs.writeFileSync(path.join(folder, name), content);
  }
  fs.writeFileSync(path.join(folder, 'index.html'), page);
  fs.copyFileSync(packageFile(root, '@remotion/bundler/favicon.ico'), path.join(folder, 'favicon.ico'));
  if (fs.existsSync(publicFolder)) {
    fs.symlinkSync(publicFolder, path.join(folder, 'public'));
  }
  // For this one the CLI prints "Bundling 100%", which the daemon turns into a progress event.
  request.onProgressCallback({bundling: {progress: 1, doneIn: null}, copying: {bytes: 0, doneIn: null}});
  request.onProgressCallback({bundling: {progress: 1, doneIn: Date.now() - startedAt}, copying: {bytes: 0, doneIn: 0}});
  return folder;
}

/** Has esbuild bundle the packages of the usual entry point, in its own process, while this one does other work. */
export async function startEarlyBundle(root: string): Promise<void> {
  const ignoreFailure = (): undefined => undefined;
  const project = await bundleProject(root, path.join(root, 'src/index.ts')).catch(ignoreFailure);
  earlyBundle = project && bundlePackages(root, project.packageImports).catch(ignoreFailure);
  await sleep(FIRST_QUESTIONS_MS);
}
