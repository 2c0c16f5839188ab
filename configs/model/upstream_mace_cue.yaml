name: upstream_mace_cue
family: mace
peer: mace_cue
_target_: forcebench.integrations.mace.benchmark.UpstreamMACE
cutoff: 5.0
channels: 128
hidden_l: 1
max_l: 3
correlation: 3
layers: 2
radial_functions: 8
radial_hidden: [64, 64, 64]
cuequivariance: true

expect:
  # Dynamo's guards take len() of e3nn 0.4.4's Irrep, which refuses it.
  - when: {strategy: compile_naive}
    status: error
    reason: NotImplementedError in __len__
