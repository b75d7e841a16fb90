"""The interface of a member, a module for each kind, and the table of kinds."""
