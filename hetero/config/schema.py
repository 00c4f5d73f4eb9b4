"""Moved."""

from hetero.config.cluster import Cluster as Cluster  # FORWARD
from hetero.config.cluster import Group as Group  # FORWARD
from hetero.config.cluster import Limits as Limits  # FORWARD
from hetero.config.cluster import Machine as Machine  # FORWARD
from hetero.config.cluster import NodeOffer as NodeOffer  # FORWARD
from hetero.config.cluster import Request as Request  # FORWARD
from hetero.config.methods import Method as Method  # FORWARD
from hetero.config.settings import Settings as Settings  # FORWARD
from hetero.config.slurm import Slurm as Slurm  # FORWARD
