name: upstream_schnet
family: schnet
peer: torchmd
_target_: forcebench.integrations.torchmd.benchmark.UpstreamSchNet
cutoff: 5.0
channels: 128
layers: 6
radial_functions: 50
checkpoint: null
trust_checkpoint: false

expect:
  # PyTorch's own double-backward error is not reached: an earlier step of it fails.
  - when: {strategy: compile_naive, task: train}
    status: error
    reason: in-place operation
  # The recipe asks for one graph, and the neighbour embedding branches on its edges.
  - when: {strategy: makers_compile}
    status: error
    reason: data-dependent branching
