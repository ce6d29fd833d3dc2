//! The raw calls of the proof.
