"""The module and the data module that conf/ names."""
