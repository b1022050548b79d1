"""Model monitoring: compares current images with a reference, on a stream (`queries`) or from files (`offline`)."""
