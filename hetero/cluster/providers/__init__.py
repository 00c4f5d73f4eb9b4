"""Asks for more nodes."""
