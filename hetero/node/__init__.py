"""What runs trials on a node, and what drives that from the driver. None of it imports Ray."""
