# torch-pme's calculator as `forcebench.accelerate` runs it.
name: cached_filter
_target_: forcebench.accelerating.torchpme.CachedFilter

expect:
  - {status: unsupported, reason: no mesh calculator of torch-pme, optional: true}
