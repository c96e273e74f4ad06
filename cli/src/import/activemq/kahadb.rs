//! The store, memory and the disk.

use highbar_kernel::ctka::MQM_BYTES;

use crate::import::node::Node;
use crate::import::plan::Plan;
use crate::import::shared_store::{ONE_VOLUME, refuse_if_shared};

const USAGE: &str = "systemUsage/systemUsage";

pub fn translate(broker: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    let store = broker.at("persistenceAdapter/kahaDB");
    // Only brokers that share a store have reason to choose how it is locked.
    let shares = store.is_some_and(|store| store.at("locker").is_some());
    let folders = [broker.at("dataDirectory"), store.and_then(|it| it.at("directory"))];
    for node in folders.into_iter().flatten() {
        if !refuse_if_shared(node, shares && node.name == "directory") {
            node.mapped(ONE_VOLUME);
        }
    }
    if let Some(store) = store {
        journal(store, plan)?;
    }
    let limit = |kind: &str| broker.at(&format!("{USAGE}/{kind}/{kind}/limit"));
    for (node, is_memory) in [(limit("memoryUsage"), true), (limit("storeUsage"), false)] {
        let Some(node) = node else { continue };
        match node.bytes()? {
            None | Some(0) => node.usual(),
            Some(bytes) if is_memory => _ = plan.set_size(node, "MQM", bytes, MQM_BYTES, ""),
            Some(bytes) => plan.set_volume(node, bytes),
        }
    }
    if let Some(node) = broker.at(&format!("{USAGE}/storeUsage/storeUsage/percentLimit")) {
        let percent = node.number()?.filter(|percent| *percent > 0).unwrap_or(100);
        plan.set_within(node, "DISKMAX", (percent, ""), 1..=100, "");
    }
    plan.set_interval(broker.at("diskUsageCheckPeriod"), "DISKSCAN")?;
    Ok(())
}

fn journal(store: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    if let Some(node) = store.at("journalMaxFileLength") {
        plan.set_log(node, node.bytes()?.unwrap_or(0));
    }
    if let Some(node) = store.at("preallocationStrategy") {
        let strategy = node.choice(&["sparse_file", "os_kernel_copy", "zeros", "chunked_zeros"])?;
        let value = if strategy.ends_with("zeros") { "ZEROS" } else { "RESERVE" };
        plan.set(node, "LOGPREALLOC", value, "");
    }
    plan.set_interval(store.at("checkpointInterval"), "CKPTINT")?;
    plan.set_batch(store.at("journalMaxWriteBatchSize"))?;
    plan.set_io_depth(store.at("maxAsyncJobs"))?;
    match (store.at("journalDiskSyncStrategy"), store.at("enableJournalDiskSyncs")) {
        (Some(node), older) => {
            let strategy = node.choice(&["always", "periodic", "never"])?;
            plan.set_sync(node, "SYNCNONTX", strategy == "always");
            older.inspect(|node| node.not_needed("journalDiskSyncStrategy takes its place"));
        }
        (None, Some(node)) => plan.set_sync(node, "SYNCNONTX", node.flag()?),
        (None, None) => {}
    }
    Ok(())
}
