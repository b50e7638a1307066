version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - exhaustive
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    lll:
      line-length: 120
      tab-width: 4
  exclusions:
    presets:
      - std-error-handling
    rules:
      # These files call or implement the deprecated driver methods that have no context.
      - path: internal/(drivercall|testutil/fakedriver)/
        linters: [staticcheck]
        text: SA1019
formatters:
  enable:
    - gofmt
