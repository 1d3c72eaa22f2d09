"""`interp bench grounding`: made-up arguments, their detectors, and the closed loop."""
