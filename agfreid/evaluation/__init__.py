"""From features to scores, on plain arrays."""
