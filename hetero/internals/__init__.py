"""The private parts of other projects that hetero uses. Check them after an upgrade."""
