"""Which code a sweep ran, and on what: the snapshot, the commit, the packages."""
