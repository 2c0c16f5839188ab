name: upstream_dpa3
family: dpa3
peer: deepmd
_target_: forcebench.integrations.deepmd.benchmark.UpstreamDPA3
cutoff: 6.0
angle_cutoff: 4.0
channels: 128
edge_channels: 64
angle_channels: 32
layers: 6
axis: 4
fitting: [240, 240, 240]
edge_slots: 120
angle_slots: 40
