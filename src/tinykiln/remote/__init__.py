"""Sources and bundles at URLs, through fsspec. Nothing here prints or stores a credential."""
