# Small enough to train to convergence on a CPU, and normalised for the neighbours in `alloys`.
defaults:
  - mace_small
  - _self_

name: alloy_mace
cutoff: 4.0
radial_hidden: [32, 32]
neighbours: 18.0
