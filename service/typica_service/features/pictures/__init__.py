"""Pictures for people: a stream's latest frame, and the frames before and after each event."""
