name: train
_target_: forcebench.tasks.train.Train
