"""What `audit` and `predict` show to a person."""
