"""Brings more nodes to a cluster. `interface` has the protocol, and chooses the providers."""
