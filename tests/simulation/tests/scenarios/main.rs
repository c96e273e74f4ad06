//! Faults that operators of other brokers have reported, each played on the simulator.

mod backlog;
mod channels;
mod controls;
mod delays;
mod direct;
mod disk;
mod duplicates;
mod expiry;
mod first_start;
mod groups;
mod keeping;
mod local_sessions;
mod log_file;
mod logins;
mod loss;
mod migration;
mod pairs;
mod read_errors;
mod redelivery;
mod site;
mod sleep;
mod spills;
mod streams;
mod table;
mod watching;
