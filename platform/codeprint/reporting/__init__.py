"""What a person sees: the console, the report and the review page."""
