"""How fast trials run in each place, and when they will end."""
