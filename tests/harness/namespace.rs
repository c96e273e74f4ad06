//! Network namespaces, which only root can make. They have no names, so none is ever left behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::process::Command;

use crate::Process;

pub struct Namespace(File);

/// Takes the thread back to where it was, after a panic too.
struct Visit(Namespace);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.join();
    }
}

impl Namespace {
    /// With nothing but its loopback interface.
    pub fn create() -> Self {
        let _visit = Visit(Self::current());
        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        let outcome = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(outcome, 0, "no network namespace: {}", io::Error::last_os_error());
        let namespace = Self::current();
        namespace.ip("link set lo up");
        namespace
    }

    fn current() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    fn join(&self) {
        // SAFETY: the call takes no pointer, and the descriptor is open.
        let outcome = unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) };
        assert_eq!(outcome, 0, "cannot enter a namespace: {}", io::Error::last_os_error());
    }

    /// The sockets, threads and processes that `work` makes are in the namespace, and stay there.
    pub fn inside<T>(&self, work: impl FnOnce() -> T) -> T {
        let _visit = Visit(Self::current());
        self.join();
        work()
    }

    /// Joins two namespaces on a /24 of their own, by an interface called `name` in each.
    pub fn cable(name: &str, ends: [(&Self, &str); 2]) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), ends[1].0.0.as_raw_fd());
        ends[0].0.ip(&format!("link add {name} type veth peer name {name} netns {far}"));
        for (namespace, address) in ends {
            namespace.ip(&format!("address add {address}/24 dev {name}\nlink set {name} up"));
        }
    }

    /// Commands of `ip`, one to a line.
    pub fn ip(&self, commands: &str) {
        self.feed(["ip", "-batch", "-"], commands);
    }

    /// Replaces the nftables rules for the packets that arrive and that leave.
    pub fn filter(&self, arriving: &str, leaving: &str) {
        let chain = |hook: &str, rule: &str| {
            format!("chain {hook} {{\ntype filter hook {hook} priority 0\n{rule}\n}}\n")
        };
        let chains = chain("input", arriving) + &chain("output", leaving);
        self.feed(["nft", "-f", "-"], &format!("flush ruleset\ntable ip faults {{\n{chains}}}"));
    }

    fn feed(&self, [program, arguments @ ..]: [&str; 3], input: &str) {
        let mut command = Command::new(program);
        command.args(arguments);
        self.inside(|| Process::run(command, format!("{input}\n"))).assert_success();
    }
}
