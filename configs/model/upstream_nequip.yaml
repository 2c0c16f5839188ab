name: upstream_nequip
family: nequip
peer: nequip
_target_: forcebench.integrations.nequip.benchmark.UpstreamNequIP
cutoff: 5.0
preset: M
