name: upstream_dpa4
family: dpa4
peer: deepmd
_target_: forcebench.integrations.deepmd.dpa4_benchmark.UpstreamDPA4
cutoff: 6.0
channels: 32
blocks: 2
max_l: 2
max_m: 1
mixing_layers: 3

expect:
  - when: {strategy: compile_naive, task: [train, train_loop]}
    status: error
    reason: C++ compile error
