"""The study contract, the runner, the Result and the job manager."""
