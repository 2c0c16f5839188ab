name: upstream_pme
family: pme
peer: torchmd
_target_: forcebench.integrations.torchpme.benchmark.UpstreamPME
cutoff: 5.0
smearing: 1.1
nodes: 5
mesh_spacing: 0.5
interpolation: lagrange

expect:
  # PyTorch's own double-backward error is not reached: an earlier step of it fails.
  - when: {strategy: compile_naive, task: train}
    status: error
    reason: in-place operation
  # torch-pme reads the mesh's dimensions out of a tensor, which no trace can do.
  - when: {strategy: compile}
    status: unsupported
    reason: needs a tensor's values
