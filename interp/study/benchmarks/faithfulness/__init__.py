"""`interp bench faithfulness`: whether an answer follows the reasoning that is shown."""
