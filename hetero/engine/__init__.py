"""Everything that touches Ray: the cluster, the agents, the queue, and Tune."""
