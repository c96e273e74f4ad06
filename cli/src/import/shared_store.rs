//! Stores that two brokers share for failover. Highbar replicates instead.

use std::fs;
use std::path::Path;

use super::node::Node;

pub const SHARED_JOURNAL: &str = "A journal is never shared over NFS or GFS2. Run an HA pair, \
    each half with a local disk: see --ha-peer";
pub const JDBC_STORE: &str = "There is no JDBC store. For failover, run an HA pair, each half \
    with a local disk: see --ha-peer";
pub const ONE_VOLUME: &str = "--data: one volume holds it all, so name a new folder on this disk";

/// Says so if the broker `shares` the folder that the node names, or if on this machine that is on
/// a shared file system.
pub fn refuse_if_shared(folder: &Node, shares: bool) -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let is_shared = shares || is_shared(&mounts, Path::new(&folder.value));
    if is_shared {
        folder.unsupported(SHARED_JOURNAL);
    }
    is_shared
}

fn is_shared(mounts: &str, folder: &Path) -> bool {
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (fields.next()?.replace(r"\040", " "), fields.next()?);
        folder.starts_with(&point).then_some((point.len(), kind))
    });
    matches!(holders.max_by_key(|it| it.0), Some((_, "nfs" | "nfs4" | "gfs2")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_innermost_mount_decides() {
        let mounts = "/dev/a / ext4 rw 0 0\nhost:/x /my\\040mq nfs4 rw 0 0\n\
            /dev/b /my\\040mq/local xfs rw 0 0\n/dev/c /san gfs2 rw 0 0\n";
        let is_shared = |folder: &&str| super::is_shared(mounts, folder.as_ref());
        assert!(["/my mq/journal", "/san"].iter().all(is_shared));
        assert!(!["/my mq/local/journal", "/sandbox", "san/journal"].iter().any(is_shared));
    }
}
