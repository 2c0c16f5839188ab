name: e3nn_potential
_target_: e3nn_potential.Potential
cutoff: 4.0
channels: 16
