"""Hydra's side of hetero. Every Hydra app imports this, so it imports hetero only when used."""
