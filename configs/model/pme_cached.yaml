defaults:
  - pme
  - _self_

name: pme_cached
cache: true
