import js from '@eslint/js';
import globals from 'globals';

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { 'max-len': ['error', { code: 120 }] } },
  { files: ['page.js'], languageOptions: { globals: globals.browser } }, // the script of 'troupe report'
];
