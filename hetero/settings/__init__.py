"""The keys of `hydra.sweeper`: what they mean once read, and how they are checked."""
