// Checks types with the project's own TypeScript, which keeps the files that it has parsed and checks only those that
// an edit affects.
import fs from 'node:fs';
import path from 'node:path';
import type * as ts from 'typescript';
import {Snapshot} from '../files';
import {StepAside} from '../step-aside';
import type {Tool} from './messages';

/** With one of these, tsc does more than print plain errors. */
const OTHER_MODES = [
  ...['all', 'build', 'help', 'init', 'listFilesOnly', 'showConfig', 'version', 'watch'],
  ...['composite', 'generateCpuProfile', 'generateTrace', 'incremental'],
  ...['diagnostics', 'extendedDiagnostics', 'locale', 'pretty', 'traceResolution'],
];

const DECLARES_GLOBALS = /\bdeclare\s+(global|module)\b|\bexport\s+as\s+namespace\b/;

/** tsc is made of these two functions too, but the package's types leave them out. */
type Compiler = typeof ts & {
  createDiagnosticReporter(system: ts.System): ts.DiagnosticReporter;
  emitFilesAndReportErrorsAndGetExitStatus(
    program: ts.Program,
    report: ts.DiagnosticReporter,
    write: (line: string) => void,
  ): number;
};

interface ParsedFile {
  source: ts.SourceFile | undefined;
  snapshot: Snapshot;
  hasGlobals: boolean;
}

export class TypeChecker implements Tool {
  private readonly compiler: Compiler;
  private parsedFiles = new Map<string, ParsedFile>();
  private last: {options: string; lookups: string; builder: ts.SemanticDiagnosticsBuilderProgram} | undefined;

  constructor(script: string) {
    const library = path.join(script, '../../lib/typescript.js');
    this.compiler = (fs.existsSync(library) ? require(library) : {}) as Compiler;
    if (!this.compiler.emitFilesAndReportErrorsAndGetExitStatus) {
      throw new StepAside('unsupported', 'this version of TypeScript can not be kept loaded');
    }
  }

  async run(words: string[]): Promise<number> {
    const {compiler} = this;
    const config = this.readConfig(words);
    const options = JSON.stringify(config.options);
    if (options !== this.last?.options) {
      this.parsedFiles.clear();
      this.last = undefined;
    }

    // The old program is not passed on, so that every import is resolved again.
    const found = new Map<string, string>();
    const host = this.createHost(config.options, found);
    const program = compiler.createProgram({
      rootNames: config.fileNames,
      options: config.options,
      projectReferences: config.projectReferences,
      configFileParsingDiagnostics: compiler.getConfigFileParsingDiagnostics(config),
      host,
    });

    // The builder misses a change to a package.json, a new script without types, and a file that no longer has globals.
    const otherFiles = [...found].filter(([file]) => !program.getSourceFile(file));
    const globalFiles = [...this.parsedFiles].filter(([, parsed]) => parsed.hasGlobals).map(([key]) => key);
    const lookups = JSON.stringify([otherFiles.sort(), globalFiles.sort()]);
    const oldBuilder = lookups === this.last?.lookups ? this.last.builder : undefined;
    const builder = compiler.createSemanticDiagnosticsBuilderProgram(program, host, oldBuilder);
    this.last = {options, lookups, builder};

    const getSemanticDiagnostics = (): readonly ts.Diagnostic[] => builder.getSemanticDiagnostics();
    const report = compiler.createDiagnosticReporter(compiler.sys);
    const write = (line: string): void => compiler.sys.write(line + compiler.sys.newLine);
    return compiler.emitFilesAndReportErrorsAndGetExitStatus({...program, getSemanticDiagnostics}, report, write);
  }

  private readConfig(words: string[]): ts.ParsedCommandLine {
    const {compiler} = this;
    const commandLine = compiler.parseCommandLine(words);
    const project = path.resolve(commandLine.options.project ?? '');
    const file = compiler.sys.directoryExists(project) ? path.join(project, 'tsconfig.json') : project;
    const host = {...compiler.sys, onUnRecoverableConfigFileDiagnostic: () => undefined};
    const isForProject = commandLine.errors.length === 0 && commandLine.fileNames.length === 0;
    const config = isForProject && compiler.getParsedCommandLineOfConfigFile(file, commandLine.options, host);
    if (!config) {
      throw new StepAside('unsupported', 'tsc is not given just a tsconfig.json and valid options');
    }
    const mode = OTHER_MODES.find((name) => config.options[name]);
    if (mode || !config.options.noEmit || process.env.FORCE_COLOR) {
      const cause = mode ? `has the option ${mode}` : config.options.noEmit ? 'has FORCE_COLOR' : 'lacks noEmit';
      throw new StepAside('unsupported', `tsc ${cause}`);
    }
    return config;
  }

  /** `found` gets each file that the compiler finds, with its text if that is read to resolve an import. */
  private createHost(options: ts.CompilerOptions, found: Map<string, string>): ts.CompilerHost {
    const plain = this.compiler.createCompilerHost(options);
    const earlierFiles = this.parsedFiles;
    this.parsedFiles = new Map();
    return {
      ...plain,
      jsDocParsingMode: this.compiler.JSDocParsingMode?.ParseForTypeErrors,
      fileExists(file) {
        const exists = plain.fileExists(file);
        if (exists && !found.has(file)) {
          found.set(file, '');
        }
        return exists;
      },
      readFile(file) {
        const text = plain.readFile(file);
        found.set(file, text ?? '');
        return text;
      },
      getSourceFile: (file, settings, onError) => {
        const key = JSON.stringify([file, settings], ['languageVersion', 'impliedNodeFormat']);
        const earlier = earlierFiles.get(key);
        const isCurrent = earlier?.source && earlier.snapshot.changes().length === 0;
        const parsed = isCurrent ? earlier : this.parse(file, () => plain.getSourceFile(file, settings, onError));
        this.parsedFiles.set(key, parsed);
        return parsed.source;
      },
    };
  }

  private parse(file: string, read: () => ts.SourceFile | undefined): ParsedFile {
    const snapshot = new Snapshot([file], Date.now());
    const source = read();
    if (!source) {
      return {source, snapshot, hasGlobals: false};
    }
    // The builder takes a file with the same version for unchanged.
    Object.assign(source, {version: this.compiler.sys.createHash?.(source.text)});
    const hasGlobals = !this.compiler.isExternalModule(source) || DECLARES_GLOBALS.test(source.text);
    return {source, snapshot, hasGlobals};
  }
}
