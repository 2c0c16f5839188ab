name: upstream_tensornet
family: tensornet
peer: torchmd
_target_: forcebench.integrations.torchmd.benchmark.UpstreamTensorNet
cutoff: 5.0
channels: 128
layers: 2
radial_functions: 32
warp: true
checkpoint: null
trust_checkpoint: false

expect:
  - when: {strategy: makers_compile, task: train}
    status: error
    reason: double backward
