"""The private parts of other projects that hetero uses, in one module for each."""
