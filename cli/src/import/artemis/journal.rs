//! The journal, memory and the disk.

use std::path::{Component, Path};

use highbar_kernel::ctka::{MQM_BYTES, Setting};

use crate::import::node::Node;
use crate::import::plan::Plan;
use crate::import::shared_store::{ONE_VOLUME, refuse_if_shared};

const FILE_BYTES_DEFAULT: u64 = 10 << 20;
const MIN_FILES_DEFAULT: u64 = 2;
const BATCH_WAIT_US_MAX: u64 = 1_000_000;
const SWITCHES: [(&str, &str); 4] = [
    ("journal-datasync", "DATASYNC"),
    ("journal-sync-transactional", "SYNCTX"),
    ("journal-sync-non-transactional", "SYNCNONTX"),
    // Red Hat's manual spells this, and large-message-directory, unlike the schema.
    ("journal-sync-nontransactional", "SYNCNONTX"),
];
const VOLUME_FOLDERS: [&str; 4] = [
    "paging-directory",
    "bindings-directory",
    "large-messages-directory",
    "large-message-directory",
];

pub fn translate(core: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    folders(core, plan)?;
    log_size(core, plan)?;
    for (name, key) in SWITCHES {
        if let Some(node) = core.at(name) {
            plan.set_sync(node, key, node.flag()?);
        }
    }
    if let Some(node) = core.at("journal-buffer-timeout") {
        let wait_us = node.number()?.unwrap_or(0).div_ceil(1000);
        let remark = "; 0 is usually faster";
        plan.set_within(node, "BATCHWAIT", (wait_us, "us"), 0..=BATCH_WAIT_US_MAX, remark);
    }
    plan.set_batch(core.at("journal-buffer-size"))?;
    plan.set_io_depth(core.at("journal-max-io"))?;
    if let Some(node) = core.at("global-max-size") {
        match node.bytes()? {
            Some(bytes) => _ = plan.set_size(node, "MQM", bytes, MQM_BYTES, ""),
            None => node.mapped("There is no Java heap to take half of; MQM is 512M unless set"),
        }
    }
    disk(core, plan)
}

/// As long as the files that Artemis makes at the start, or keeps for use again.
fn log_size(core: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    let [size, least, pool] =
        ["journal-file-size", "journal-min-files", "journal-pool-files"].map(|name| core.at(name));
    let count = |node: Option<&Node>| node.map(Node::number).transpose().map(Option::flatten);
    let file_bytes = size.map(Node::bytes).transpose()?.flatten().unwrap_or(FILE_BYTES_DEFAULT);
    let files = count(least)?.unwrap_or(MIN_FILES_DEFAULT).max(count(pool)?.unwrap_or(0));
    for node in [size, least, pool].into_iter().flatten() {
        match node.value.starts_with('-') {
            true => node.not_needed("The log is a ring that is used again, and never deleted"),
            false => plan.set_log(node, file_bytes.saturating_mul(files)),
        }
    }
    Ok(())
}

fn disk(core: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    plan.set_interval(core.at("disk-scan-period"), "DISKSCAN")?;
    let (ceiling, policy) = (core.at("max-disk-usage"), core.at("disk-full-policy"));
    if let Some(node) = ceiling {
        let remark = if policy.is_none() { ", DISKFULL=BLOCK" } else { "" };
        plan.set_within(node, "DISKMAX", (node.number()?.unwrap_or(100), ""), 1..=100, remark);
    }
    let chosen = policy.map_or(Ok("BLOCK"), |node| node.choice(&["BLOCK", "FAIL", "DROP"]))?;
    if let Some(node) = policy.or(ceiling) {
        plan.set(node, "DISKFULL", if chosen == "BLOCK" { chosen } else { "FAIL" }, "");
        if chosen == "DROP" {
            node.unsupported("Highbar drops no message in silence; DISKFULL=FAIL rejects it");
        }
    }
    Ok(())
}

fn folders(core: &Node, plan: &mut Plan) -> anyhow::Result<()> {
    let shares = core.at("ha-policy/shared-store").is_some();
    let is_shared = |node: &Node| refuse_if_shared(node, shares);
    let others = VOLUME_FOLDERS.map(|name| core.at(name));
    for node in others.into_iter().flatten().filter(|node| !is_shared(node)) {
        node.mapped(ONE_VOLUME);
    }
    let Some(node) = core.at("journal-directory").filter(|node| !is_shared(node)) else {
        return Ok(());
    };
    let paging = others[0].map_or("data/paging", |node| &node.value);
    if parent(&node.value) == parent(paging) || !node.text()?.starts_with('/') {
        node.mapped("--data: the log is in the volume, unless LOGDIR names another disk");
    } else {
        // A folder of its own, since Artemis may still be running in that one.
        let folder = format!("{}/highbar", node.value.trim_end_matches('/'));
        match Setting::new("LOGDIR", &folder) {
            Ok(_) => plan.set(node, "LOGDIR", &folder, ""),
            Err(_) => node.unsupported("LOGDIR cannot be this name, so the log is in the volume"),
        }
    }
    Ok(())
}

fn parent(folder: &str) -> Vec<Component<'_>> {
    let parent = Path::new(folder).parent().unwrap_or(Path::new(folder));
    parent.components().filter(|part| *part != Component::CurDir).collect()
}
