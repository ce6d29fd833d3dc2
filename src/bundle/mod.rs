//! Evidence that travels.
