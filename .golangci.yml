version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    paths: [node_modules]
    rules:
      - { path: _test\.go, source: '^\s*must\.As\[', linters: [errcheck] } # an assertion, whose result is optional
      - { path: example_test\.go, source: 'defer \w+\.Close\(', linters: [errcheck] } # examples read as users write them
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/troupe/troupe]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
