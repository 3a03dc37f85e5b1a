"""Evaluating rankers on the log of a ranker that sorts by a score, through a click model.

    RankedRequests ─fit_ranking_model→ RankingModel ─sum_values on each partition→ RankerComparison

`fitting` chooses between the `click_models`, and solves their `moments` on a `design`, with the position bias from the
matched pairs of `position_bias`. `values` gives the doubly robust estimates, and `comparison` their intervals.
"""
