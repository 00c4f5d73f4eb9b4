"""From overrides to a checked plan: the settings, the search space and each trial's config."""
