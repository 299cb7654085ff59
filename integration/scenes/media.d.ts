declare module '*.png';
declare module '*.svg';
declare module '*.mp4';
