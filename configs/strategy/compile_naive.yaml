name: compile_naive
# Arguments of torch.compile. Null leaves one at its default.
mode: null
dynamic: null
fullgraph: null
backend: null
# True mends the order of Inductor's loops, as `compile` does.
repaired: null

# `when` picks cells by model, strategy, task, system, target or dtype, and `reason` is text that
# the record's reason must contain. The first match counts, and a model's list comes before this.
expect:
  - when: {task: [train, hvp, hessian, train_loop]}
    status: error
    reason: double backward
