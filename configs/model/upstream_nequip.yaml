name: upstream_nequip
family: nequip
peer: nequip
_target_: forcebench.models.upstream.nequip.UpstreamNequIP
cutoff: 5.0
preset: M
