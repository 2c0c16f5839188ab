defaults:
  - schnet
  - _self_

name: schnet_small
channels: 32
layers: 2
radial_functions: 16
