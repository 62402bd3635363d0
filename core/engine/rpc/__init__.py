"""The calls that clients make, and the server that answers them."""
