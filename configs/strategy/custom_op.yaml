name: custom_op
