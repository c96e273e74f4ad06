//! Virtio 1 devices, apart from their transport. Everything they share with a device is
//! little-endian, and a pointer's address is the one the device uses.

pub mod block;
pub mod net;
pub mod ring;
