// Every Node process of a sandbox loads this first, through NODE_OPTIONS.
import {askServer} from './ask';
import {manageMemory} from './memory';

askServer();
manageMemory();
