"""Monte Carlo studies of ranking policies in the session environments."""
