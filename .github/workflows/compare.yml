# Opt-in, by the label `benchmark`. Both commits run in one job, so only ratios are judged.
name: compare

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]

permissions:
  contents: read

concurrency:
  group: compare-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  continuous:
    if: contains(github.event.pull_request.labels.*.name, 'benchmark')
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # HEAD is the merge of the pull request, and its first parent the branch that it goes into.
      - run: make compare BASE=HEAD^1
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: records
          path: results/local/commits
