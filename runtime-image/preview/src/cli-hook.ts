// Gives Remotion's own CLI the preview server's bundler, so that a project's video and its stills come from the
// same one. `link-browser.cjs` calls it before the CLI starts.
import './compile-cache';
import {bundle, type BundleRequest} from './bundle';
import {deferUnusedPackages, hasKnownRemotion, load, reportErrorsByLine} from './remotion';

export interface CliBundler {
  bundleOnCli(request: BundleRequest): Promise<string>;
}

/** `root` is the folder whose node_modules holds the CLI that is about to run. */
export function useFastBundler(root: string): void {
  if (!hasKnownRemotion(root)) {
    return;
  }
  deferUnusedPackages(root);
  reportErrorsByLine(root);
  const cli = load<CliBundler>(root, '@remotion/cli/dist/setup-cache.js');
  const bundleWithWebpack = cli.bundleOnCli;
  cli.bundleOnCli = (request) => {
    if (request.remotionRoot !== root) {
      return bundleWithWebpack(request);
    }
    return bundle(request).catch(() => bundleWithWebpack(request));
  };
}
