"""Copying what lies at a URL into the store."""

from tinykiln.config.urls import Url
from tinykiln.remote.listing import Listing
from tinykiln.runtime.caching import cached_task
from tinykiln.store import Artifact, kinds


@cached_task(label="{listing.name}")
def fetch_source(url: Url, listing: Listing, once: str = "") -> Artifact[kinds.Fetched]:
    """Download the files that have changed. A new `once` keeps the step from being cached."""
    from tinykiln.remote.download import download

    return download(url, listing)
