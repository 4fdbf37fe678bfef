"""Running flows and their steps on Prefect: caching, retries and the server."""
