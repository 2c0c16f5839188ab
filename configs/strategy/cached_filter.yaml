# torch-pme's calculator as `forcebench.accelerate` runs it.
name: cached_filter
_target_: forcebench.integrations.torchpme.call.CachedFilter

expect:
  - {status: unsupported, reason: no mesh calculator of torch-pme, optional: true}
