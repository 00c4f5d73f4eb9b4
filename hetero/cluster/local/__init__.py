"""A Ray that hetero starts itself on this machine."""
