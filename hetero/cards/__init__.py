"""This machine's NVIDIA cards. Only `nvml` talks to NVML, and only `cuda` to CUDA."""
