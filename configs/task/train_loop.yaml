name: train_loop
_target_: forcebench.tasks.train_loop.TrainLoop
steps: 30
batch_size: 4
learning_rate: 1.0e-4
