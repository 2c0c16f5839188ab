name: pitfall_torchpme_cache
peer: torchmd
_target_: forcebench.models.pitfalls.torchpme.CachingTorchPME
detach: false
retain_graph: false
