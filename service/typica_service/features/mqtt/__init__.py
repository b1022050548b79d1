"""Publishes the state of streams and the verdicts on parts to the broker that TYPICA_MQTT_URL names."""
