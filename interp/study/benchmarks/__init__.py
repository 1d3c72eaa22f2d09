"""The `interp bench` commands: for each, its settings and the run that fills its folder."""
