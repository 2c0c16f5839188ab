defaults:
  - upstream_mace_cue_cuda
  - _self_

# cuEquivariance's kernels, with the gather and the sum left to PyTorch.
name: upstream_mace_cue_unfused
convolution: unfused
