//! The named checks and their synthetic worker.
