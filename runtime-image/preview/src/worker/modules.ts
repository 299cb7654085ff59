// Makes Node load a module anew.

/** The module's parent lists it too, and would keep every earlier copy in memory. */
export function forgetModule(file: string): void {
  const forgotten = require.cache[file];
  if (forgotten?.parent) {
    forgotten.parent.children = forgotten.parent.children.filter((child) => child !== forgotten);
  }
  delete require.cache[file];
}
