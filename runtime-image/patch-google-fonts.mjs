// Changes the installed @remotion/google-fonts in two ways. A family that the image has is not
// downloaded, since the browser finds it by name. A download that fails names the font and the cure.
// Usage: patch-google-fonts.mjs FAMILIES_JSON PACKAGE_FOLDER
import fs from 'node:fs';
import path from 'node:path';

const [familiesFile, packageFolder] = process.argv.slice(2);
// The package calls Source Sans 3 "Source Sans Three", for which the image has an alias.
const families = fs.readFileSync(familiesFile, 'utf8').replace('Source Sans 3', 'Source Sans Three');
const cure =
  `" is not in the sandbox's image and could not be downloaded. Use a family from ${familiesFile}, ` +
  'put the font in public/ and load it with @remotion/fonts, or add fonts.gstatic.com to SANDBOX_EGRESS_ALLOW.';

/**
 * Fails the build if an upgrade of the package has changed the code that is replaced.
 * @param {string} source
 * @param {string} before
 * @param {string} after
 * @returns {string}
 */
function replaceOnce(source, before, after) {
  const parts = source.split(before);
  if (parts.length !== 2) {
    throw new Error(`expected "${before}" once in each font's loader, but found it ${parts.length - 1} times`);
  }
  return parts.join(after);
}

// Each font's ES module has its own copy of the loader, while the CommonJS ones share one.
const modules = fs.readdirSync(path.join(packageFolder, 'dist/esm')).map((name) => `dist/esm/${name}`);
for (const name of ['dist/cjs/base.js', ...modules]) {
  const file = path.join(packageFolder, name);
  let source = fs.readFileSync(file, 'utf8');
  if (source.includes('new FontFace(')) {
    source = replaceOnce(source, 'let fontKey =', `if (${families}.includes(meta.fontFamily)) continue; let fontKey =`);
    source = replaceOnce(source, 'throw err;', `throw new Error('The font "' + meta.fontFamily + ${JSON.stringify(cure)});`);
    fs.writeFileSync(file, source);
  }
}
