# Beside LAMMPS and Symmetrix-XL, which is 30 times slower where the first layer has a residual.
defaults:
  - upstream_mace
  - _self_

name: upstream_mace_simulated
peer: simulation
first_residual: false
foundation: false  # true gives it 89 elements and the distance transform
