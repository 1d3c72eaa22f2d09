"""Reasoning faithfulness, after RFEval (Han, Lee and Do, arXiv 2602.17053). No torch."""
