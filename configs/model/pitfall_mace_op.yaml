name: pitfall_mace_op
_target_: forcebench.models.pitfalls.mace.CustomOpMACE
backward: false
channels: 8
max_l: 1
correlation: 2
layers: 1
radial_hidden: [8]
