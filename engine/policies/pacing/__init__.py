"""Budget pacing controllers and the hindsight optimum."""
