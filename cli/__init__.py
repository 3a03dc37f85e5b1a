"""The `slatelab` command."""
