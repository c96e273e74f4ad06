//! Each scenario is written once, and is a test of every runner: `qemu::sweep`, `linux::sweep`.

mod faults;
mod hercules;
mod network;
mod runner;
mod scenarios;

use highbar_tests::Host;
use runner::Runner;

macro_rules! tests {
    ($runner:expr, $module:ident: $($scenario:ident)*) => {
        $(#[test]
        fn $scenario() {
            if !$runner.is_unavailable() {
                $module::$scenario(&$runner);
            }
        })*
    };
}

/// A module of tests for one runner. A `guest` is the boot image, so it has faults to test too.
macro_rules! suite {
    (process $name:ident, $runner:expr) => {
        mod $name {
            use super::*;
            suite!(@scenarios $runner);
        }
    };
    (guest $name:ident, $runner:expr) => {
        mod $name {
            use super::*;
            suite!(@scenarios $runner);
            tests!($runner, faults: program_check stray_stores stack_overflow panic backtrace);
        }
    };
    (@scenarios $runner:expr) => {
        tests!($runner, scenarios:
            ipl console backlog sweep power_cut recovery bad_ctka device_error idle);
    };
}

const LINUX: Runner = Runner { host: Host::Linux, arguments: &[], emulator: None, announces: &[] };

const QEMU: Runner = Runner {
    host: Host::Qemu,
    arguments: &[],
    emulator: Some("qemu-system-s390x"),
    announces: &["z/Architecture", "is a virtio disk", "is a virtio network adapter"],
};

const FBA: Runner = Runner {
    host: Host::Qemu,
    arguments: &["--on=hercules", "--dasd=fba"],
    emulator: Some("hercules"),
    announces: &["z/Architecture", "is a 9336 FBA disk", "syncs the volume", "are a CTC link"],
};

const ECKD: Runner = Runner {
    arguments: &["--on=hercules", "--dasd=eckd"],
    announces: &["z/Architecture", "is a 3390 ECKD disk", "syncs the volume", "are a CTC link"],
    ..FBA
};

suite!(process linux, LINUX);
suite!(guest qemu, QEMU);
suite!(guest hercules_fba, FBA);
suite!(guest hercules_eckd, ECKD);

/// The kind of disk plays no part in these.
mod qemu_network {
    use super::*;
    tests!(QEMU, network: pair recovery_site sender);
}

mod hercules_network {
    use super::*;
    tests!(FBA, network: pair sender);
}
