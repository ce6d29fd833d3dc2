//! The Model Context Protocol: what a message asks for, what a reply may show, and stdio servers.

pub mod message;
pub mod stdio;
pub mod view;
