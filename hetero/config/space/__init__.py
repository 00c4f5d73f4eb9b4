"""From overrides to a search space, a Tune `param_space`, and each trial's config."""
