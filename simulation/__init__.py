"""A simulated backend with a virtual clock, on which tests and benchmarks drive the real loop.

python -m simulation SEED    runs one seeded sweep with faults, and keeps its folder
"""
