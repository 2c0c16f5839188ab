defaults:
  - dpa3
  - _self_

name: dpa3_small
channels: 32
edge_channels: 16
angle_channels: 8
layers: 3
fitting: [32, 32]
