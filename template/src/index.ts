import type {FC} from 'react';
import {registerRoot} from 'remotion';
import './bundler-cache';
import * as rootFile from './root';

const rootOf = (file: {Root: FC} | {RemotionRoot: FC}): FC => ('Root' in file ? file.Root : file.RemotionRoot);

// A type error here means that src/root.tsx exports neither `Root` nor `RemotionRoot`.
const root = rootOf(rootFile);
if (!root) {
  throw new Error('src/root.tsx must export a component named Root or RemotionRoot');
}

registerRoot(root);
