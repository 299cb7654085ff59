// Puts the image's browser where Remotion looks for its own download, so that no script needs a flag.
// That place depends on the project's folder and on its version of Remotion, and Remotion has no
// variable for it. So every Node process loads this file first, through NODE_OPTIONS.
const fs = require('node:fs');
const path = require('node:path');

const BROWSER = '/usr/local/bin/headless-shell';
const PREVIEW_PRELOAD = '/opt/preview/dist/src/preload/main.js';
const DOWNLOADED =
  process.arch === 'arm64'
    ? 'linux-arm64/chrome-headless-shell-linux-arm64/headless_shell'
    : 'linux64/chrome-headless-shell-linux64/chrome-headless-shell';

/**
 * The nearest folder, from this one upwards, that holds the named file.
 * @param {string} folder
 * @param {string} file
 * @returns {string | undefined}
 */
function findUpwards(folder, file) {
  if (fs.existsSync(path.join(folder, file))) {
    return folder;
  }
  return folder === '/' ? undefined : findUpwards(path.dirname(folder), file);
}

/**
 * @param {string} file
 * @returns {string}
 */
function readIfPresent(file) {
  return fs.existsSync(file) ? fs.readFileSync(file, 'utf8') : '';
}

/**
 * @param {string} link
 * @returns {void}
 */
function linkIfMissing(link) {
  if (!fs.existsSync(link)) {
    fs.mkdirSync(path.dirname(link), {recursive: true});
    fs.symlinkSync(BROWSER, link);
  }
}

/** @returns {void} */
function linkBrowser() {
  const project = findUpwards(process.cwd(), 'package.json');
  // A package's install script runs inside node_modules, and is no project.
  if (!project || project.includes('/node_modules/')) {
    return;
  }
  const renderer = 'node_modules/@remotion/renderer';
  const installedIn = findUpwards(project, renderer);
  if (!installedIn || !readIfPresent(path.join(project, 'package.json')).includes('remotion')) {
    return;
  }
  const cache = path.join(project, 'node_modules/.remotion');
  linkIfMissing(path.join(cache, 'headless-shell'));
  linkIfMissing(path.join(cache, 'chrome-headless-shell', DOWNLOADED));

  // Remotion downloads again unless this file names the version that it was tested with.
  const versionFile = path.join(cache, 'chrome-headless-shell/VERSION');
  const source = readIfPresent(path.join(installedIn, renderer, 'dist/browser/get-chrome-download-url.js'));
  const version = /TESTED_VERSION = '([\d.]+)'/.exec(source)?.[1];
  if (version && readIfPresent(versionFile) !== version) {
    fs.writeFileSync(versionFile, version);
  }
}

/** @returns {void} */
function tryToLinkBrowser() {
  try {
    linkBrowser();
  } catch {
    // Another process was faster, or the folder is read-only. Most programs need no browser, and
    // Remotion reports a missing one itself.
  }
}

tryToLinkBrowser();
// The process may be npm, which can empty node_modules or change the version of Remotion.
process.on('exit', tryToLinkBrowser);
// Loading it from here leaves one file for users to keep in NODE_OPTIONS. It is absent while the image is built.
if (fs.existsSync(PREVIEW_PRELOAD)) {
  require(PREVIEW_PRELOAD);
}
