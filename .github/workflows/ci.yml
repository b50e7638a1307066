name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages. On Ubuntu, chromium is only available as a snap.
    container: golang:1.27-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # .ci/install pushes HEAD, which git refuses from a shallow clone.
          persist-credentials: false
      # The container's user does not own the checkout.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v3 # puts micromamba on PATH
        with:
          init-shell: none
          generate-run-shell: false
      - run: .ci/run
