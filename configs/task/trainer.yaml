name: trainer
_target_: forcebench.tasks.trainer.Trainer
epochs: 12
batch_size: 10
# Further words for the trainer's command, as in ["--lr","0.001"].
options: []
