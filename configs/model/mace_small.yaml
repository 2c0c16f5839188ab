defaults:
  - mace
  - _self_

name: mace_small
channels: 16
max_l: 2
correlation: 2
radial_hidden: [16]
