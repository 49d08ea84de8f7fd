"""The routes, their schemas, and the checks that come before them."""
