"""`evaluate` and `screen`: the analyses of a log of decisions.

    Log ─load_decisions→ LogSchema, and partitions of weights ─Assessor→ verdicts → Result

`resolution` takes the roles from `proposals` and `structure`, and the rest from `targets`, `ranker_columns`, `rewards`,
`outcomes`, `features`, `axes` and `dependence`, and calls `validation`. `reader` uses `episodes`, `rankers`, `fitting`
and `propensities`. `evaluate` then adds `breakdowns` and `exploration`, and `screen` adds the candidates that it trains
in `candidate_set`.
"""
