# `md` on the model's own energy, which needs trained weights.
defaults: [md, _self_]
name: nve
confined: false
