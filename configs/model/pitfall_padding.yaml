name: pitfall_padding
_target_: forcebench.models.pitfalls.schnet.PaddedSchNet
mask_first: false
channels: 16
layers: 1
radial_functions: 8
