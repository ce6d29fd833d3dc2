//! The API for harnesses.
