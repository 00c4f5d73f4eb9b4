"""`hetero node`: makes this machine part of a Ray cluster that outlasts a sweep."""
