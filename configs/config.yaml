# docs/running.md describes every key.
defaults:
  - model: mace_small
  - strategy: eager
  - task: forces
  - system: water
  - target: cpu
  - suite: null
  - _self_

dtype: float32
seed: 0
threads: 2
allocator: warm
python: null

repeats: 1
budget_seconds: 0.0
min_samples: 5
min_seconds: 1.0
yardstick: false
time_limit: 1800.0
memory_limit: null
profile: false

out: results/local
resume: true
machine: null
