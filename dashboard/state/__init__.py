"""What the server and each browser tab hold between script runs."""
