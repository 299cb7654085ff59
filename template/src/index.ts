import {registerRoot} from 'remotion';
import './bundler-cache';
import {RemotionRoot} from './root';

registerRoot(RemotionRoot);
