"""The marketplace study: a change to a market of paced campaigns, at launch and in two kinds of A/B test."""
