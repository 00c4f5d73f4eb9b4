"""Speed, always as a ratio to a peer in the same run. docs/performance.md has the figures."""
