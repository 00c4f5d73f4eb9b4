"""The runs of one or more sweeps, as tables, figures and frames choose and describe them."""
