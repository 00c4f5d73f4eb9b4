"""The private parts of Hydra and of CPython that hetero uses, in one module for each."""
