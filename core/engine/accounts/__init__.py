"""Works out which user is calling, and which credentials open which cloud account."""
