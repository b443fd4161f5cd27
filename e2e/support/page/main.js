import * as heddle from 'heddle';
import { installGlobals } from '../scope.js';

installGlobals(heddle);
