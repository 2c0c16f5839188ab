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
  # torch's other wording of that refusal, if its backward pass reuses what the forward one saved.
  - when: {task: &second_order [train, hvp, hessian, train_loop], target: cuda}
    status: error
    reason: donated buffers
    optional: true
  - when: {task: *second_order}
    status: error
    reason: double backward
