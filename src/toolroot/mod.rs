//! Pinned tools and their provenance.
