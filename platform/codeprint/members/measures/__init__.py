"""The measures of code that `habits` and `style` read, and their scaling."""
