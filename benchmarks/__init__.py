"""Speed, always as a ratio to a peer in the same run. See docs/internals/performance.md."""
