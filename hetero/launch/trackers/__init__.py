"""Copies of a sweep's results in other tools. The journal stays the truth."""
