"""Probing, CKA, divergence and interventions."""
