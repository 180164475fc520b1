name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        # The upgrade test builds an earlier commit.
        with: {fetch-depth: 0}
      - uses: ./.github/actions/setup
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: ci-e2e-logs
          path: target/e2e-logs

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        # The upgrade test builds an earlier commit.
        with: {fetch-depth: 0}
      - uses: ./.github/actions/setup
      - run: cargo xtask e2e --kind
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: e2e-logs
          path: target/e2e-logs
