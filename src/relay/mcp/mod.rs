//! The Model Context Protocol: what a message asks for, what a reply may show, and the two kinds of server.

pub mod message;
pub mod remote;
pub mod stdio;
pub mod view;
