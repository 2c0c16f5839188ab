name: upstream_esen
family: esen
peer: fairchem
_target_: forcebench.integrations.fairchem.benchmark.UpstreamESEN
cutoff: 6.0
channels: 128
layers: 4
max_l: 2
max_m: 2
basis: 64

expect:
  - when: {strategy: makers_compile, task: [train, train_loop]}
    status: error
    reason: donated buffers
