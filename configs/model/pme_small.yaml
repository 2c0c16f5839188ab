defaults:
  - pme
  - _self_

name: pme_small
nodes: 4
mesh_spacing: 1.0
