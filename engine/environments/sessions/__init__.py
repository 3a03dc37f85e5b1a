"""Session environments: simulated users whose patience responds to the items that they are shown."""
