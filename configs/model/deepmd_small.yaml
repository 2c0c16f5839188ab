defaults:
  - deepmd
  - _self_

name: deepmd_small
embedding: [8, 16, 32]
axis: 4
fitting: [32, 32]
