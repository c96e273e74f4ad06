//! Faults that operators of other brokers have reported, each played on the simulator.

mod backlog;
mod channels;
mod controls;
mod direct;
mod disk;
mod duplicates;
mod log_file;
mod logins;
mod loss;
mod pairs;
mod site;
mod watching;
