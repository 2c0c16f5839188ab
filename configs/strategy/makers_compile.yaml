name: makers_compile
# True mends the order of Inductor's loops, as `compile` does.
repaired: null

expect:
  - when:
      model:
        [tensornet, tensornet_small, schnet, schnet_small, deepmd, deepmd_small, mace, mace_small,
         pme, pme_small, pme_cached, upstream_pme, custom]
    status: unsupported
    reason: no compile recipe
