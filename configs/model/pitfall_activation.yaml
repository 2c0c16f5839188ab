name: pitfall_activation
_target_: forcebench.models.pitfalls.schnet.with_activation
trap: once_differentiable  # or once_differentiable_last, backward_only_op, fixed_point
channels: 16
layers: 1
radial_functions: 8
