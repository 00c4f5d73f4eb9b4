"""Copies code, checkpoints and outputs for nodes that share no disk with the driver."""
