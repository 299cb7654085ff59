import {useEffect} from 'react';
import {cancelRender, interpolate} from 'remotion';

export function FailsByThrowing(): never {
  throw new Error('thrown by the scene');
}

export function FailsOnUndefined() {
  const words: string[] = [];
  return <p>{words[0].toUpperCase()}</p>;
}

export function FailsInRemotion() {
  return <p>{interpolate(1, [2, 1], [0, 1])}</p>;
}

export function FailsByCancelling() {
  useEffect(() => cancelRender(new Error('cancelled by the scene')));
  return null;
}

export function FailsInsideMarkup() {
  const numbers: number[] = [];
  return (
    <div>
      <p>first</p>
      <p style={{color: 'red'}}>
        second
        {numbers[0].toFixed()}
      </p>
    </div>
  );
}

export function FailsInsideReact() {
  const Absent = undefined as unknown as () => null;
  return <Absent />;
}

function usedTooEarly(): unknown {
  try {
    return laterConstant;
  } catch (error) {
    return error;
  }
}
const earlyResult = usedTooEarly();
const laterConstant = 'late';

export function FailsOnAnEarlyConstant() {
  if (earlyResult instanceof Error) {
    throw new Error(earlyResult.name);
  }
  return null;
}
