//! Chooses the path that runs a request, or refuses it.
