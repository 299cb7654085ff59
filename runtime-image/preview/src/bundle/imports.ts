// Finds what a project uses of each package, so that the rest can be left out of the bundle.

/** The names that are used of each module, or `all` if any may be. */
export type Imports = Map<string, Set<string> | 'all'>;

/** esbuild writes named imports as `var import_x = require("x")`, and each use as `import_x.name`. */
const REQUIRE = /(?:^var (import_[\w$]+) = (?:__toESM\()?)?\brequire\("([^"\\]+)"\)/gm;
const USE = /(?<![\w$])(import_[\w$]+)(?:\.([\w$]+))?(?![\w$]| = (?:__toESM|require)\()/g;

/** Adds the imports of one file, which esbuild has turned into CommonJS. */
export function addImports(imports: Imports, commonJs: string): void {
  const uses = [...commonJs.matchAll(USE)];
  for (const [, variable, specifier = ''] of commonJs.matchAll(REQUIRE)) {
    const known = imports.get(specifier) ?? new Set();
    const names = uses.filter((use) => use[1] === variable).map((use) => use[2]);
    if (known === 'all' || variable === undefined || !names.every((name) => name !== undefined)) {
      imports.set(specifier, 'all');
    } else {
      imports.set(specifier, new Set([...known, ...names]));
    }
  }
}
