# Beside OpenMM, and with its force error.
defaults:
  - pme
  - _self_

name: pme_simulated
peer: simulation
cutoff: 6.0
smearing: 1.35
nodes: 6
mesh_spacing: 0.78
