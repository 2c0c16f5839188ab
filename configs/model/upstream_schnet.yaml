name: upstream_schnet
family: schnet
peer: torchmd
_target_: forcebench.models.upstream.torchmd.UpstreamSchNet
cutoff: 5.0
channels: 128
layers: 6
radial_functions: 50
