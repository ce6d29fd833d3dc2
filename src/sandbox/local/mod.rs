//! Sandboxes on this host: the engine and init, the gate, ports, limits and teardown.

mod agent_in_image;
pub mod backend;
mod bridge;
mod cgroup;
pub mod confined;
pub mod container;
pub mod disk;
pub mod etc_copy;
pub mod gate;
pub mod init_client;
pub mod mount_points;
mod netlink;
mod network;
pub mod pause;
mod plan;
pub mod ports;
pub mod process_set;
mod sandbox;
pub mod systemd;
mod trust;
