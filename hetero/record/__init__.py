"""What a sweep leaves on disk. Nothing here imports Ray."""
