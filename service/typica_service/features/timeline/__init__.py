"""A stream's history: visits, events, the chart and replies. Both the API and the worker write it."""
