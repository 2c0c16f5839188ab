name: fit
_target_: forcebench.tasks.fit.Fit
epochs: 60
batch_size: 4
learning_rate: 0.02
held_out: 32
