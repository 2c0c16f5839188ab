# A declared failure that has stopped failing ends this run too: that is how a fix gets noticed.
name: newest torch

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suites:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        suite: [quick, pitfalls]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install --upgrade torch .
      - run: forcebench run "suite=$SUITE" out=newest
        env:
          SUITE: ${{ matrix.suite }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: ${{ matrix.suite }}
          path: newest/records
