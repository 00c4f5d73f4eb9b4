"""The one loop, between the searches and a backend. Nothing here calls Ray."""
