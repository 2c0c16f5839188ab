name: tabulated

expect:
  - when: {model: [pme, pme_small, pme_cached, dpa3, dpa3_small, upstream_dpa3]}
    status: unsupported
    reason: no network of one distance
