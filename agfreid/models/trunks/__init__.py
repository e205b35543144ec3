"""A backbone with what AGW and its descendants add around it."""
