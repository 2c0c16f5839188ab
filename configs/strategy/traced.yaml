name: traced
strip_detach: false
bake_shapes: false
bake_weights: false
