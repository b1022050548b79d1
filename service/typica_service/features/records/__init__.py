"""A searchable record of every acknowledged image. `recorder` writes to the outbox, and `service` drains it."""
