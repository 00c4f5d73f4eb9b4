"""The Ray backend: starts or joins Ray, reserves resources, and runs ranks on the nodes."""
