defaults:
  - upstream_mace_cue
  - _self_

# Upstream's hybrid: OpenEquivariance's convolution, and cuEquivariance for all else.
name: upstream_mace_oeq
peer: mace_cuda
convolution: openequivariance
