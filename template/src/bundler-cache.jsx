// Keeps bundling fast; it does nothing at run time and needs no edits.
// Webpack regenerates Remotion's own code, which takes about ten seconds, whenever the set of
// exports in use changes. Naming them here keeps that set the same from one video to the next.
// This is not TypeScript, so that an export dropped by an upgrade is no error.
import * as React from 'react';
import * as ReactDOM from 'react-dom';
import * as ReactDOMClient from 'react-dom/client';
import * as Remotion from 'remotion';

// The call stops the bundler from discarding the list.
Object.freeze(() => [
  React.Activity, React.Children, React.Component, React.Fragment, React.Profiler, React.PureComponent,
  React.StrictMode, React.Suspense, React.ViewTransition, React.act, React.addTransitionType, React.cache,
  React.cacheSignal, React.captureOwnerStack, React.cloneElement, React.createContext, React.createElement,
  React.createRef, React.forwardRef, React.isValidElement, React.lazy, React.memo, React.startTransition,
  React.unstable_useCacheRefresh, React.use, React.useActionState, React.useCallback, React.useContext,
  React.useDebugValue, React.useDeferredValue, React.useEffect, React.useEffectEvent, React.useId,
  React.useImperativeHandle, React.useInsertionEffect, React.useLayoutEffect, React.useMemo,
  React.useOptimistic, React.useReducer, React.useRef, React.useState, React.useSyncExternalStore,
  React.useTransition, React.version, ReactDOM.browser, ReactDOM.createPortal, ReactDOM.flushSync,
  ReactDOM.preconnect, ReactDOM.prefetchDNS, ReactDOM.preinit, ReactDOM.preinitModule, ReactDOM.preload,
  ReactDOM.preloadModule, ReactDOM.requestFormReset, ReactDOM.unstable_batchedUpdates, ReactDOM.useFormState,
  ReactDOM.useFormStatus, ReactDOM.version, ReactDOMClient.createRoot, ReactDOMClient.hydrateRoot,
  ReactDOMClient.version, Remotion.AbsoluteFill, Remotion.AnimatedImage, Remotion.Artifact, Remotion.Audio,
  Remotion.CanvasImage, Remotion.Composition, Remotion.Config, Remotion.Easing, Remotion.Experimental,
  Remotion.Folder, Remotion.FolderContext, Remotion.Freeze, Remotion.HTML_IN_CANVAS_UNSUPPORTED_MESSAGE,
  Remotion.Html5Audio, Remotion.Html5Video, Remotion.HtmlInCanvas, Remotion.IFrame, Remotion.Img,
  Remotion.Interactive, Remotion.Internals, Remotion.Loop, Remotion.MediaPlaybackError,
  Remotion.OffthreadVideo, Remotion.Sequence, Remotion.Series, Remotion.Solid, Remotion.Still,
  Remotion.VERSION, Remotion.Video, Remotion.absoluteFillSchema, Remotion.assertValidInterpolateEasingOption,
  Remotion.assertValidInterpolatePosterizeOption, Remotion.cancelRender, Remotion.continueRender,
  Remotion.createEffect, Remotion.delayRender, Remotion.getInputProps, Remotion.getRemotionEnvironment,
  Remotion.getStaticFiles, Remotion.interpolate, Remotion.interpolateColors, Remotion.isHtmlInCanvasSupported,
  Remotion.measureSpring, Remotion.prefetch, Remotion.random, Remotion.registerRoot, Remotion.spring,
  Remotion.staticFile, Remotion.useBufferState, Remotion.useCurrentFrame, Remotion.useCurrentScale,
  Remotion.useDelayRender, Remotion.usePixelDensity, Remotion.useRemotionEnvironment, Remotion.useVideoConfig,
  Remotion.watchStaticFile,
]);
