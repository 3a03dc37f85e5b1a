"""How pacing controllers compare with hindsight."""
