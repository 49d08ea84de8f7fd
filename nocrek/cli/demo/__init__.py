"""The tour that `nocrek demo` gives."""
