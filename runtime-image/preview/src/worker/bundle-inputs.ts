// Tells whether anything has changed that a bundle was made from, by the bundler's own account of what it has read.
import fs from 'node:fs';
import path from 'node:path';
import {filesBelow, Snapshot, type Change} from '../files';

/** A sandbox's temporary files and its home are in the workspace, but are no part of a project outside them. */
export function scratchFolders(): string[] {
  const folders = ['/workspace/.sandbox-tmp/', '/workspace/.sandbox-home/'];
  return folders.filter((folder) => !`${process.cwd()}/`.startsWith(folder));
}

export interface Compilation {
  fileDependencies: Iterable<string>;
  buildDependencies: Iterable<string>;
  missingDependencies: Iterable<string>;
  contextDependencies: Iterable<string>;
  modules: Iterable<{identifier(): string; loaders?: {loader: string}[]; buildInfo?: {cacheable?: boolean}}>;
}

export class BundleInputs {
  /** False if a loader has said that it depends on more than files, or if a file was removed during the build. */
  readonly areComplete: boolean;
  private readonly files: Snapshot;
  private readonly loaders: string[];
  /** Any file in these counts, also a new one. */
  private readonly folders: string[];
  private readonly filesInFolders: Snapshot;
  /** Those of the folders that the project imports as a whole, as with `require.context`. */
  private readonly importedFolders: string[];
  private readonly outputs = new Set<string>();

  constructor(compilation: Compilation, readSince: number) {
    const modules = [...compilation.modules];
    const readFiles = [...compilation.fileDependencies];
    this.loaders = [...compilation.buildDependencies];
    this.files = new Snapshot([...readFiles, ...this.loaders, ...compilation.missingDependencies], readSince);
    this.folders = [...compilation.contextDependencies].filter((folder) => !scratchFolders().includes(`${folder}/`));
    this.filesInFolders = new Snapshot(this.folders.flatMap(filesBelow), readSince);
    const identifiers = modules.map((module) => module.identifier());
    this.importedFolders = this.folders.filter((folder) => identifiers.some((name) => name.includes(`${folder}|`)));
    const isRepeatable = modules.every((module) => module.buildInfo?.cacheable !== false);
    this.areComplete = isRepeatable && readFiles.every((file) => fs.existsSync(file));
  }

  /** Tailwind depends on every folder, so each still that a command writes would cause another build. */
  expectOutputsOf(argv: string[]): void {
    const files = argv.map((word) => path.resolve(word.replace(/^--output=/, '')));
    const isImported = (file: string): boolean => this.importedFolders.some((folder) => file.startsWith(`${folder}/`));
    files.filter((file) => !isImported(file)).forEach((file) => this.outputs.add(file));
  }

  /** Webpack's cache in memory trusts modification times, packages' versions, loaders and the scratch folders. */
  isHiddenFromWebpack({file, keptModificationTime}: Change): boolean {
    const isInTrustedFolder = ['/node_modules/', ...scratchFolders()].some((folder) => file.includes(folder));
    return keptModificationTime || isInTrustedFolder || this.loaders.includes(file);
  }

  changes(): Change[] {
    const newFiles = this.folders.flatMap(filesBelow).filter((file) => !this.filesInFolders.has(file));
    const additions = newFiles.map((file) => ({file, keptModificationTime: false}));
    const inFolders = [...this.filesInFolders.changes(), ...additions];
    return [...this.files.changes(), ...inFolders.filter((change) => !this.outputs.has(change.file))];
  }
}
