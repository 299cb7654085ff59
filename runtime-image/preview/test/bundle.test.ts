// The bundler, on small projects beside the template's packages.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {test} from 'node:test';
import {setTimeout as sleep} from 'node:timers/promises';
import vm from 'node:vm';
import {KeptPackages} from '../src/bundle/kept-packages';
import {bundleProject} from '../src/bundle/project';
import {isCurrent, snapshotOf} from '../src/files';
import {hasKnownRemotion} from '../src/remotion';
import {StepAside} from '../src/step-aside';

const TEMPLATE = process.env.TEMPLATE ?? '/opt/remotion-template';

function folderWith(files: Record<string, string>): string {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), 'project-'));
  process.on('exit', () => fs.rmSync(root, {recursive: true}));
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(root, name)), {recursive: true});
    fs.writeFileSync(path.join(root, name), content);
  }
  return root;
}

function bundle(files: Record<string, string>) {
  const root = folderWith(files);
  fs.symlinkSync(path.join(TEMPLATE, 'node_modules'), path.join(root, 'node_modules'));
  return bundleProject(root, path.join(root, 'index.ts'));
}

/** Returns what the project gives to `report`. */
async function run(files: Record<string, string>) {
  const reports: unknown[] = [];
  const script = new TextDecoder().decode((await bundle(files)).files.get('bundle.js'));
  vm.runInNewContext(script, {remotion_getPackage: () => ({}), report: (value: unknown) => reports.push(value)});
  return reports;
}

test("the template's Remotion is the known one", () => {
  assert.ok(hasKnownRemotion(TEMPLATE));
  assert.ok(!hasKnownRemotion(folderWith({'node_modules/remotion/package.json': '{"version": "4.0.1"}'})));
});

test('files run in the order of their imports, in strict mode, and keep their names', async () => {
  const reports = await run({
    'index.ts': "function Scene() { return this; } report(Scene.name); report(Scene()); import './other';",
    'other.js': '\uFEFFfunction Scene() {}\r\nreport(`other ${Scene.name}`); export {};',
  });
  assert.deepEqual(reports, ['other Scene', 'Scene', undefined]);
});

test('a constant that a circle of imports uses too early is an error', async () => {
  const files = {'index.ts': "import './b'; export const size = 1;", 'b.ts': "import {size} from './index'; report(size);"};
  await assert.rejects(run(files), /Cannot access 'size' before initialization/);
});

test('only what is used of a package is asked for', async () => {
  const {packageImports} = await bundle({
    'index.ts': `import main, {a, unused, type T} from 'named'; import * as all from 'whole'; import 'effect';
      export * from 'passed-on'; import './other'; report(main, a, all.b, import('late'));`,
    'other.ts': "import {b as renamed} from 'named'; report({renamed});",
  });
  assert.deepEqual(packageImports.get('named'), new Set(['default', 'a', 'b']));
  assert.deepEqual(packageImports.get('effect'), new Set());
  assert.deepEqual(['whole', 'passed-on', 'late'].map((name) => packageImports.get(name)), ['all', 'all', 'all']);
});

test('a re-export outside a circle, and a remote style sheet at the top, are bundled', async () => {
  const css = "/* Fonts. */ @import url('https://a.test/css?weights=1;2');\na { color: red }";
  const {inputs} = await bundle({'index.ts': "export * from './a';", 'a.ts': "import './a.css';", 'a.css': css});
  assert.ok([...inputs.keys()].some((file) => file.endsWith('/a.css')));
});

const FOR_WEBPACK: Record<string, Record<string, string>> = {
  'a syntax error': {'index.ts': 'const = 1'},
  'a missing file': {'index.ts': "import './absent';"},
  'a computed import': {'index.ts': 'import(`./${name}.ts`);'},
  'import.meta': {'index.ts': "new URL('./a.png', import.meta.url);"},
  'require.context': {'index.ts': "require.context('.');"},
  'a .js ending for TypeScript': {'index.ts': "import './a.js';", 'a.ts': ''},
  'JSON without its ending': {'index.ts': "import './a';", 'a.json': '{}'},
  'a text file': {'index.ts': "import text from './a.txt'; report(text);", 'a.txt': 'a'},
  'a query': {'index.ts': "import url from './a.svg?raw'; report(url);", 'a.svg': '<svg/>'},
  'a CSS module': {'index.ts': "import './a.module.css';", 'a.module.css': ''},
  'a CSS import': {'index.ts': "import './a.css';", 'a.css': "@import 'tailwindcss';"},
  'a path from the root in CSS': {'index.ts': "import './a.css';", 'a.css': 'a { background: url(/a.png) }'},
  'an open CSS block': {'index.ts': "import './a.css';", 'a.css': 'a { color: red'},
  'a late CSS import': {'index.ts': "import './a.css';", 'a.css': "a {} @import url('https://a.test/a.css');"},
  'a re-export in a circle': {'index.ts': "export * from './a';", 'a.ts': "import {b} from './index'; report(b);"},
  'parsing with zod': {'index.ts': "import {z} from 'zod'; report(z.string().safeParse(1));"},
  sideEffects: {'index.ts': '', 'package.json': '{"sideEffects": false}'},
};
for (const [name, files] of Object.entries(FOR_WEBPACK)) {
  test(`${name} is left to webpack`, () => assert.rejects(bundle(files), StepAside));
}

for (const folder of ['node_modules/a', 'linked/a']) {
  test(`a snapshot of ${folder} notices an edit that keeps size and time, and a file that would be found first`, async () => {
    const changes = [
      (file: string) => fs.writeFileSync(file, '2'),
      (file: string) => fs.writeFileSync(file.replace('.js', '.ts'), ''),
      (file: string) => fs.writeFileSync(path.join(file, '../../package.json'), '[]'),
    ];
    for (const change of changes) {
      const root = folderWith({[`${folder}/dist/index.js`]: '1', [`${folder}/package.json`]: '{}'});
      const file = path.join(root, folder, 'dist/index.js');
      const {mtime} = fs.statSync(file);
      assert.ok(!isCurrent(snapshotOf(root, [file], mtime.getTime())));
      await sleep(50);
      const snapshot = snapshotOf(root, [file], Date.now());
      fs.writeFileSync(path.join(root, 'still.png'), '');
      assert.ok(isCurrent(snapshot));
      change(file);
      fs.utimesSync(file, mtime, mtime);
      assert.ok(!isCurrent(snapshot));
    }
  });
}

test('another process gets a kept bundle only for the same, unchanged packages', async () => {
  const root = folderWith({'node_modules/a/index.js': '1'});
  const source = path.join(root, 'node_modules/a/index.js');
  const folder = path.join(root, 'kept');
  const findInNewProcess = (key: string) => new KeptPackages(folder).find(key)?.files;
  assert.equal(findInNewProcess('a'), undefined);

  await sleep(50);
  const snapshot = snapshotOf(root, [source], Date.now());
  const kept = {key: 'a', files: new Map([['a.js', Uint8Array.of(1, 2)]]), snapshot};
  new KeptPackages(folder).keep(kept);
  assert.deepEqual(findInNewProcess('a'), kept.files);
  assert.equal(findInNewProcess('b'), undefined);
  fs.truncateSync(path.join(folder, 'bundle'), 20);
  assert.equal(findInNewProcess('a'), undefined);

  new KeptPackages(folder).keep(kept);
  fs.writeFileSync(source, '2');
  assert.equal(findInNewProcess('a'), undefined);
});
