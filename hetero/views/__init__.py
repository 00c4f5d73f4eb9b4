"""What people read. Everything here works from the record alone."""
