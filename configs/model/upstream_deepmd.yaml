name: upstream_deepmd
family: deepmd
peer: deepmd
_target_: forcebench.integrations.deepmd.benchmark.UpstreamDeepPot
cutoff: 6.0
smooth_from: 0.5
embedding: [25, 50, 100]
axis: 16
fitting: [240, 240, 240]
checkpoint: null
trust_checkpoint: false
