"""Logs of a ranker, with one row per request and item, that are judged through a click model.

`columns` says which logs those are, and `reader` stores their rows. `sample` fits the model, and `assessment` gives
`evaluate` its estimates. `screening` trains scorers for `screen`, and `planning` compares ways to explore.
"""
