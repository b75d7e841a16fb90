"""The search: spaces, Optuna's study, pruning and the order of trials."""
