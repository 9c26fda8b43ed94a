"""Prices in US dollars: snapshots, overrides, lookup and arithmetic."""
