import tseslint from 'typescript-eslint';

export default [{ignores: ['build', 'out', 'tmp']}, ...tseslint.configs.recommended];
