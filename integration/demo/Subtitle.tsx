import React from 'react';
import type {Caption} from '@remotion/captions';
import {AbsoluteFill, useCurrentFrame, useVideoConfig} from 'remotion';

const MS_PER_WORD = 200;

/** Shows the words in a row, and lights each one up when its time has come. */
export const Subtitle: React.FC<{words: string[]}> = ({words}) => {
  const nowMs = (useCurrentFrame() / useVideoConfig().fps) * 1000;
  const captions = words.map((text, index): Caption => {
    const startMs = index * MS_PER_WORD;
    return {text, startMs, endMs: startMs + MS_PER_WORD, timestampMs: null, confidence: null};
  });
  return (
    <AbsoluteFill style={{justifyContent: 'flex-end', alignItems: 'center', paddingBottom: 70}}>
      <div lang="ja" style={{font: '700 56px Inter, sans-serif', background: '#000a', padding: '14px 36px', borderRadius: 18}}>
        {captions.map((caption) => (
          <span key={caption.startMs} style={{color: nowMs >= caption.startMs ? 'white' : '#fff5'}}>
            {caption.text}
          </span>
        ))}
      </div>
    </AbsoluteFill>
  );
};
