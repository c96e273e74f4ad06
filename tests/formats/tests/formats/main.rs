//! Volumes, backups and parsers, on a simulated machine. These run on both byte orders.

mod backup;
mod golden;
mod history;
mod migration;
mod parsers;
mod salvage;
mod verify;
