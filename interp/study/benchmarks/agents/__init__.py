"""`interp bench agents`: where a multi-step agent fails, and what guards change."""
