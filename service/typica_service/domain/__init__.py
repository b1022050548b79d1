"""Settings, stream options and errors. This layer knows neither HTTP nor Redis."""
