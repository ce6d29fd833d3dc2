//! The deny-list, compiled.
