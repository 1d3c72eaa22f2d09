"""`interp bench abstention`: whether a model knows when it has no tool for the job."""
