// Scenes that the preview server and the stock CLI must render alike. The test makes their media files.
import React from 'react';
import {AbsoluteFill, Composition, Still, staticFile} from 'remotion';
import * as failing from './failing.tsx';
import * as files from './files.tsx';
import * as language from './language.tsx';
import * as libraries from './libraries.tsx';
import * as state from './state.tsx';

const FORMAT = {width: 320, height: 180, fps: 30, durationInFrames: 30};
const scenes = Object.entries<React.FC>({...failing, ...files, ...language, ...libraries, ...state});

const onWhite = (Scene: React.FC): React.FC => () => (
  <AbsoluteFill style={{background: 'white', fontSize: 30}}>
    <Scene />
  </AbsoluteFill>
);
const components = scenes.map(([id, Scene]) => ({id, component: onWhite(Scene)}));

const Caption: React.FC<{text: string}> = ({text}) => <h1 style={{color: 'teal'}}>{text}</h1>;

const readMetadata = async () => {
  const reply = await fetch(staticFile('metadata.json'));
  const {width, text} = (await reply.json()) as {width: number; text: string};
  return {width, props: {text}};
};

export const Root: React.FC = () => (
  <>
    {components.map((scene) => (
      <Composition key={scene.id} {...scene} {...FORMAT} />
    ))}
    <Composition id="Metadata" component={Caption} defaultProps={{text: ''}} calculateMetadata={readMetadata} {...FORMAT} />
    <Composition id="Props" component={Caption} defaultProps={{text: 'default'}} {...FORMAT} />
    <Composition id="Lazy" lazyComponent={() => import('./lazy.tsx')} {...FORMAT} />
    <Still id="Poster" component={Caption} defaultProps={{text: 'poster'}} width={200} height={300} />
  </>
);
