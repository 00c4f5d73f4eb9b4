"""What a command does from start to end: a sweep, a launch, a resume."""
