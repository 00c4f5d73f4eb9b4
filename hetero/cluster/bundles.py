"""Moved."""

from hetero.cluster.reservations import bundles_of as bundles_of  # FORWARD
