name: pitfall_pme_cache
_target_: forcebench.models.pitfalls.pme.CachingPME
detach: false
retain_graph: false
