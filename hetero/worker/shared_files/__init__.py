"""Keeps a trial from reading a file of its own that another trial has overwritten."""
