name: forward_mode
