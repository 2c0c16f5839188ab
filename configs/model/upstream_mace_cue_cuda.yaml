defaults:
  - upstream_mace_cue
  - _self_

name: upstream_mace_cue_cuda
peer: mace_cuda
convolution: cuequivariance
