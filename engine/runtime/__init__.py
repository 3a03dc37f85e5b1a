"""Where and how work runs: batches, executors, the scheduler and Ray. Only this package imports Ray."""
