"""Brings a rank to the call that launched the sweep, in the state that the driver had there."""
