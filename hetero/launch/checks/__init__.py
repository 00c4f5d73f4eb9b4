"""What is said of a launch before it runs: refusals, warnings and the dry run."""
