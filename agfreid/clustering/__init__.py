"""Clustering features and matching clusters. `jaccard` needs no torch, so this file imports nothing."""
