"""Every sentence about a result: labels, headlines and the messages of diagnostics."""
