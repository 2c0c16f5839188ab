defaults:
  - tensornet
  - _self_

name: tensornet_small
channels: 32
layers: 1
radial_functions: 16
