# A release that changes a class fails here, because `accelerate` then no longer replaces it.
name: upstream packages

on:
  schedule:
    - cron: "43 3 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-peers:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        release: [pinned, newest]
        # One to a runner, whose disk would not hold them all. The others' tests are skipped.
        peer: [deepmd, fairchem, mace, mace_cue, nequip, pretrained, torchmd]
    env:
      PEER: ${{ matrix.peer }}
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make .venv/installed
      - name: Unpin the packages in the registry
        if: matrix.release == 'newest'
        run: |
          code='from forcebench.integrations import PACKAGES; print(*(p.name for p in PACKAGES.values()), sep="|")'
          sed -i -E "s/^($(.venv/bin/python -c "$code"))==.*/\1/" peers/*.txt
      - run: make peers ARGS="$PEER"
      - run: .peers/"$PEER"/bin/python -m pip list
      - run: make test-peers
