// Each of these would show another number if a still were to inherit anything from an earlier one.
import {useState} from 'react';

let mounts = 0;
const page = window as {mounts?: number};

function countIn(storage: Storage): number {
  const count = Number(storage.getItem('count')) + 1;
  storage.setItem('count', String(count));
  return count;
}

function addCookie(): number {
  document.cookie = `cookie${document.cookie.length}=1`;
  return document.cookie.length;
}

export const ModuleState = () => <p>{useState(() => ++mounts)[0]} in the module</p>;
export const WindowState = () => <p>{useState(() => (page.mounts = (page.mounts ?? 0) + 1))[0]} in the window</p>;
export const StoredState = () => <p>{useState(() => `${countIn(localStorage)} ${countIn(sessionStorage)}`)[0]} stored</p>;
export const CookieState = () => <p>{useState(addCookie)[0]} in cookies</p>;
