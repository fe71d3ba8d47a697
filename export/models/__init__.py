"""What only one model's export needs, such as importing other code's checkpoints."""
