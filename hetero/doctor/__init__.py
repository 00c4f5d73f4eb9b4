"""`hetero doctor`: checks this machine through the path that trials take."""
