name: pitfall_torchpme_cache
peer: torchmd
_target_: forcebench.integrations.torchpme.pitfall.CachingTorchPME
detach: false
retain_graph: false
