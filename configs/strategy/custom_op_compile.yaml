name: custom_op_compile
