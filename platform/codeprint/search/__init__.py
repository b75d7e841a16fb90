"""Search spaces, and the record of trials that Optuna learns from."""
