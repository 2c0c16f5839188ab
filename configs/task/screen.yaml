name: screen
_target_: forcebench.tasks.screen.Screen
steps: 30
batch_size: 4
