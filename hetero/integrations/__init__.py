"""Callbacks for Lightning, Transformers and Ray Train, and per-sample gradients.

Each module imports its own library.
"""
