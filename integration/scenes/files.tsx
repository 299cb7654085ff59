import {useEffect, useState} from 'react';
import {loadFont} from '@remotion/fonts';
import {Html5Video, Img, OffthreadVideo, continueRender, delayRender, getStaticFiles, staticFile} from 'remotion';
import data from './data.json';
import clip from './media/clip.mp4';
import picture from './media/picture.png';
import shape from './media/shape.svg';
import './style.css';

/** Holds the frame back until the promise has given the text to show. */
function useLoaded(load: () => Promise<string>): string {
  const [handle] = useState(() => delayRender());
  const [text, setText] = useState('');
  useEffect(() => void load().then(setText), [load]);
  useEffect(() => (text ? continueRender(handle) : undefined), [handle, text]);
  return text;
}

const loadCssFont = () => document.fonts.load('30px "From a style sheet"').then((fonts) => `${fonts.length} font`);
const loadPublicFont = () => loadFont({family: 'Public', url: staticFile('font.ttf')}).then(() => 'public font');
const fetchText = () => fetch(staticFile('metadata.json')).then((reply) => reply.text());
const waitAWhile = () => new Promise<string>((resolve) => setTimeout(() => resolve('waited'), 300));

export const Css = () => <p className="card">styled</p>;
export const CssFont = () => <p style={{fontFamily: 'From a style sheet'}}>{useLoaded(loadCssFont)}</p>;
export const PublicFont = () => <p style={{fontFamily: 'Public'}}>{useLoaded(loadPublicFont)}</p>;
export const SystemFonts = () => <p style={{fontFamily: 'Bebas Neue'}}>Bebas 日本語 مرحبا 🎬</p>;
export const Json = () => <p>{`${data.title} ${data.bars.join('+')}`}</p>;
export const ImportedPng = () => <Img src={picture} />;
export const ImportedSvg = () => <Img src={shape} />;
export const ImportedVideo = () => <OffthreadVideo src={clip} />;
export const PublicPng = () => <Img src={staticFile('picture.png')} />;
export const PublicVideo = () => <OffthreadVideo src={staticFile('clip.mp4')} trimBefore={5} />;
// On a busy machine this tag can show an earlier frame, with the stock tools too, so all frames of its clip are equal.
export const VideoElement = () => <Html5Video src={staticFile('motionless.mp4')} />;
export const PublicListing = () => <p>{getStaticFiles().map((file) => `${file.name} ${file.sizeInBytes} `)}</p>;
export const Fetched = () => <p>{useLoaded(fetchText)}</p>;
export const Delayed = () => <p>{useLoaded(waitAWhile)}</p>;
