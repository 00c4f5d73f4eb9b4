# The whole grid if there is one and n_trials is null; otherwise random points.
name: auto
