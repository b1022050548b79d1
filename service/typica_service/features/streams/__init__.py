"""A stream as a whole: its options and its status."""
