//! Another broker's configuration file.

use std::fs;
use std::path::{Path, PathBuf};

use highbar_tests::{Ended, Host, Process, Server, Setup, highbar, repository, scratch_folder};
use serde_json::{Value, json};

use crate::assert_shows;

fn sample(name: &str) -> PathBuf {
    repository().join("tests/system/commands/importing").join(name)
}

fn import(file: &Path, out: &Path, arguments: &[&str]) -> Ended {
    let mut command = highbar();
    command.arg("import").arg(file).arg("--out").arg(out).args(arguments);
    Process::run(command, "")
}

pub struct Report(Vec<Value>);

impl Report {
    pub fn of(file: &Path, out: &Path, arguments: &[&str]) -> Self {
        let ended = import(file, out, &[arguments, &["--json"]].concat());
        Self(ended.assert_success().lines().map(|it| serde_json::from_str(it).unwrap()).collect())
    }

    /// Each is the end of a property's name, its outcome, and a part of what is said of it.
    #[track_caller]
    pub fn assert_has(&self, expected: &[(&str, &str, &str)]) {
        let text = |row: &Value, key: &str| row[key].as_str().unwrap().to_owned();
        for (property, outcome, detail) in expected {
            let found = self.0.iter().find(|row| text(row, "property").ends_with(property));
            let row = found.unwrap_or_else(|| panic!("{property} has no row"));
            assert!(row["outcome"] == *outcome && text(row, "detail").contains(detail), "{row}");
        }
    }
}

/// Starts a queue manager from what was written, once every command is known to succeed twice.
pub fn start(setup: Setup, stem: &str) -> (Setup, Server) {
    let file = |kind: &str| setup.folder().join(format!("{stem}.{kind}"));
    let (ctka, script) = (file("ctka"), fs::read_to_string(file("mqsc")).unwrap());
    let setup = setup.argument("--ctka").argument(ctka.to_str().unwrap());
    let server = setup.start();
    server.mqsc(&script.repeat(2));
    (setup, server)
}

fn assert_queue(server: &Server, name: &str, expected: Value) {
    assert_shows(server, &format!("DISPLAY QUEUE('{name}') ALL"), expected);
}

fn authority(server: &Server, queue: &str) -> String {
    server.client(&["mqsc", "-e"], format!("DISPLAY AUTHREC PROFILE('{queue}')")).output
}

#[test]
fn artemis_settings_and_queues_start_a_queue_manager() {
    let setup = Setup::new(Host::Linux);
    let log = setup.folder().join("fast disk#1");
    let journal = format!("journal={}", log.display());
    let arguments = ["-D", &journal, "-D", "ceiling=-1", "--add-queue", "orders.us"];
    Report::of(&sample("broker.xml"), setup.folder(), &arguments);
    let (_setup, server) = start(setup, "broker");

    let keypoint = server.mqsc("ZCTKA DISPLAY");
    for setting in "QMNAME(shop_one) MQM(100M) LOG(AUTO) BATCHWAIT(744us) BATCHSIZE(492K) \
        IODEPTH(500) SYNCTX(YES) SYNCNONTX(NO) DISKSCAN(2500ms) DISKMAX(100) DISKFULL(BLOCK)"
        .split(' ')
    {
        assert!(keypoint.contains(setting), "{setting} in {keypoint}");
    }
    assert_eq!(fs::read_dir(log.join("highbar")).unwrap().count(), 1);
    assert_shows(&server, "DISPLAY QMGR ALL", json!({"DEADQ": "DLQ", "MAXCHL": 300}));
    server.mqsc("DEFINE QLOCAL(LATER)");
    for (name, expected) in [
        ("orders.eu", json!({"MAXMEM": 2048, "FULLPOL": "FAIL", "MAXDEPTH": 500, "BOTHRESH": 3})),
        ("orders.us", json!({"MAXMEM": 2048, "BOQNAME": "DLQ", "MAXMSGL": 104_857_600})),
        ("orders.vip", json!({"MAXMEM": 0, "FULLPOL": "FAIL", "BOTHRESH": 3})),
        ("late", json!({"MAXMEM": 5120, "FULLPOL": "PAGE", "MAXDEPTH": 999_999_999})),
        ("orders.eu.late", json!({"TARGET": "late"})),
        ("LATER", json!({"MAXMEM": 10_240, "BOTHRESH": 10, "BOQNAME": "DLQ"})),
        ("DLQ", json!({"BOTHRESH": 0, "BOQNAME": ""})),
        ("caf____DELETE", json!({"DESCR": "Was café') DELETE"})),
        ("in_box", json!({"DESCR": ""})),
        ("in-box", json!({"DESCR": ""})),
        ("news.red", json!({"BOTHRESH": 10})),
    ] {
        assert_queue(&server, name, expected);
    }
    assert!(["late", "orders.eu.late"].iter().all(|it| authority(&server, it).contains("tills")));
    crate::put(&server, "orders.eu.late", "one tea");
    assert_eq!(crate::get(&server, "late"), "one tea\n");
}

#[test]
fn every_artemis_property_has_its_row() {
    let out = scratch_folder();
    let report = Report::of(&sample("broker.xml"), out.path(), &[]);
    report.assert_has(&[
        ("persistence-enabled", "not needed", ""),
        ("journal-type", "not needed", "direct I/O"),
        ("paging-directory", "mapped", "--data"),
        ("bindings-directory", "mapped", "--data"),
        ("journal-directory", "mapped", "--data"),
        ("large-messages-directory", "mapped", "--data"),
        ("create-bindings-dir", "not needed", ""),
        ("create-journal-dir", "not needed", ""),
        ("journal-datasync", "mapped", "DATASYNC=YES"),
        ("journal-sync-non-transactional", "mapped", "CAN LOSE"),
        ("journal-min-files", "mapped", "LOG=AUTO"),
        ("journal-pool-files", "not needed", "ring"),
        ("journal-compact-min-files", "not needed", "never compacted"),
        ("journal-compact-percentage", "not needed", "never compacted"),
        ("max-disk-usage", "mapped", "DISKMAX=90"),
        ("flux-capacitor/charge", "unsupported", "no such setting"),
        ("acceptor[amqp]", "mapped", "--listen 0.0.0.0:5672, once a user"),
        ("acceptor[all]", "unsupported", "only AMQP"),
        ("[#]/redelivery-delay", "not needed", ""),
        ("[orders.#]/redelivery-delay", "mapped", "BODELAY(5000) BOMULT(100)"),
        ("[made.later]/address-full-policy", "unsupported", "FULLPOL(FAIL)"),
        ("[orders.vip]/permission[send]/roles", "unsupported", "o'neil"),
        ("permission[manage]/roles", "mapped", "CLR"),
        ("queue[orders.eu]/max-consumers", "mapped", "NOSHARE"),
        ("queue[late]/last-value", "unsupported", ""),
        ("auto-create-queues", "mapped", "ONDEMAND"),
        ("default-group-buckets", "mapped", "MSGGROUP(ENABLED)"),
        ("message length", "unsupported", "about 25088K"),
        ("address[news]", "unsupported", "not copied"),
        ("queue[news.red]/filter/string", "unsupported", "selector"),
    ]);
    let table = import(&sample("broker.xml"), out.path(), &["--force"]).assert_success().to_owned();
    assert!(table.contains("address-settings.xml:3 ") && table.contains("to caf____DELETE;"));
    assert!(!format!("{table}{:?}", report.0).contains("hunter2"));
}

#[test]
fn queues_are_made_on_demand_where_artemis_made_them_and_with_their_settings() {
    let setup = Setup::new(Host::Linux);
    let xml = "<core><journal-file-size>10M</journal-file-size><address-settings>
        <address-setting match='fixed.#'><auto-create-queues>false</auto-create-queues>
        </address-setting>
        <address-setting match='pay'><dead-letter-address>pay-dead</dead-letter-address>
        <expiry-address>pay-late</expiry-address><max-expiry-delay>60001</max-expiry-delay>
        <default-exclusive-queue>true</default-exclusive-queue>
        <default-group-buckets>0</default-group-buckets>
        </address-setting></address-settings>
        <addresses><address name='news'><multicast/></address></addresses></core>";
    let file = setup.folder().join("later.xml");
    fs::write(&file, xml).unwrap();
    Report::of(&file, setup.folder(), &[]).assert_has(&[
        ("[fixed.#]/auto-create-queues", "mapped", "No such queue"),
        ("[pay]/dead-letter-address", "mapped", "BOQNAME('pay-dead')"),
    ]);
    let (setup, server) = start(setup, "later");
    crate::put(&server, "pay", "a");
    assert_queue(&server, "pay", json!({"BOQNAME": "pay-dead", "BOTHRESH": 10}));
    assert_queue(&server, "pay", json!({"EXPIRYQ": "pay-late", "CAPEXPRY": 601}));
    assert_queue(&server, "pay-late", json!({"EXPIRYQ": "", "CAPEXPRY": "NOLIMIT"}));
    assert_queue(&server, "pay", json!({"ACTCONS": "SINGLE", "MSGGROUP": "DISABLED"}));
    for refused in ["fixed.one", "news"] {
        server.client(&["put", refused], "a").assert_refusal("2085");
    }
    // Three times the length of a journal file.
    let scan = setup.folder().join("scan");
    fs::write(&scan, vec![0; 30 << 20]).unwrap();
    server.client(&["put", "new-scans", scan.to_str().unwrap()], "").assert_success();
    assert_queue(&server, "new-scans", json!({"BOQNAME": "", "CURDEPTH": 1}));
}

#[test]
fn activemq_settings_and_queues_start_a_queue_manager() {
    let setup = Setup::new(Host::Linux);
    Report::of(&sample("activemq.xml"), setup.folder(), &[]).assert_has(&[
        ("kahaDB/directory", "mapped", "--data"),
        ("journalMaxFileLength", "mapped", "LOG=AUTO"),
        ("preallocationStrategy", "mapped", "LOGPREALLOC=ZEROS"),
        ("preallocationScope", "not needed", "whole log"),
        ("checkpointInterval", "mapped", "CKPTINT=2000ms"),
        ("cleanupInterval", "not needed", "ring"),
        ("compactAcksAfterNoGC", "not needed", "ring"),
        ("compactAcksIgnoresStoreGrowth", "not needed", "ring"),
        ("enableAckCompaction", "not needed", "ring"),
        ("concurrentStoreAndDispatchQueues", "not needed", "flushed"),
        ("concurrentStoreAndDispatchTopics", "not needed", "flushed"),
        ("enableJournalDiskSyncs", "mapped", "SYNCNONTX=YES"),
        ("journalMaxWriteBatchSize", "mapped", "BATCHSIZE=4K, the nearest"),
        ("maxAsyncJobs", "mapped", "IODEPTH=4096, the nearest"),
        ("indexCacheSize", "not needed", "index"),
        ("archiveDataLogs", "unsupported", "backup"),
        ("checkForCorruptJournalFiles", "not needed", "checksum"),
        ("memoryUsage/limit", "mapped", "MQM=64M"),
        ("storeUsage/limit", "mapped", "VOLUME=1G"),
        ("processExpired", "mapped", "EXPIRYQ"),
        ("messageGroupMapFactory", "mapped", "MSGGROUP(ENABLED)"),
        ("allConsumersExclusiveByDefault", "mapped", "ACTCONS(SINGLE)"),
        ("topic[prices]", "unsupported", "no topics"),
        ("[amqp]/uri", "mapped", "--listen 127.0.0.1:5672"),
        ("[openwire]/uri/maximumConnections", "unsupported", "only AMQP"),
    ]);
    let (_setup, server) = start(setup, "activemq");
    let general = json!({"MAXMEM": 1024, "MSGDLVSQ": "FIFO", "BOQNAME": "ActiveMQ.DLQ"});
    assert_queue(&server, "audit", general.clone());
    crate::put(&server, "later", "a");
    assert_queue(&server, "later", general);
    let specific = json!({"MAXMEM": 0, "MSGDLVSQ": "PRIORITY", "BOQNAME": "DEAD.stock.out"});
    assert_queue(&server, "stock.out", specific);
    let pause = json!({"BODELAY": 500, "BOMULT": 150, "BOMAXDLY": 9000, "BOTHRESH": 5});
    assert_queue(&server, "stock.in", pause);
    assert_queue(&server, "DEAD.stock.out", json!({"BOTHRESH": 0}));
    assert_queue(&server, "audit", json!({"EXPIRYQ": "ActiveMQ.DLQ"}));
    assert!(authority(&server, "stock.in").contains("pickers"));
}

#[test]
fn a_store_that_brokers_share_is_unsupported_and_points_to_ha() {
    let folder = scratch_folder();
    let kahadb = "<broker><persistenceAdapter><kahaDB directory='/mnt/mq'><locker>\
        <shared-file-locker/></locker></kahaDB></persistenceAdapter></broker>";
    for (xml, property, cause) in [
        (
            "<core><store><database-store><jdbc-user>mq</jdbc-user>\
            </database-store></store></core>",
            "jdbc-user",
            "JDBC",
        ),
        (
            "<core><journal-directory>/mnt/mq</journal-directory>\
            <ha-policy><shared-store><primary/></shared-store></ha-policy></core>",
            "journal-directory",
            "NFS or GFS2",
        ),
        (
            "<broker><persistenceAdapter><jdbcPersistenceAdapter dataSource='#db'/>\
            </persistenceAdapter></broker>",
            "dataSource",
            "JDBC",
        ),
        (kahadb, "directory", "NFS or GFS2"),
    ] {
        let file = folder.path().join("shared.xml");
        fs::write(&file, xml).unwrap();
        let report = Report::of(&file, folder.path(), &["--force"]);
        report
            .assert_has(&[(property, "unsupported", cause), (property, "unsupported", "HA pair")]);
        assert!(!fs::read_to_string(file.with_extension("ctka")).unwrap().contains("LOGDIR"));
    }
}

#[test]
fn a_file_in_any_usual_encoding_gives_the_same_definitions() {
    let folder = scratch_folder();
    let xml = "<?xml version='1.0'?>\r\n\
        <core><addresses><address name='thé'/></addresses></core>";
    let utf16 = format!("\u{FEFF}{xml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [Vec::from(xml), utf16] {
        let file = folder.path().join("saved.xml");
        fs::write(&file, bytes).unwrap();
        import(&file, folder.path(), &["--force"]).assert_success();
        let script = fs::read_to_string(file.with_extension("mqsc")).unwrap();
        assert!(script.contains("DEFINE QLOCAL('th_') DESCR('Was thé')"), "{script}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_nothing_is_written() {
    let folder = scratch_folder();
    let (file, out) = (folder.path().join("bad.xml"), folder.path().join("out"));
    let include = |href| {
        format!("<core><include xmlns='http://www.w3.org/2001/XInclude' href='{href}'/></core>")
    };
    for (xml, cause) in [
        (
            "<core>\n<journal-file-size>1.5G</journal-file-size></core>".into(),
            "bad.xml:2: journal-file-size is \"1.5G\"",
        ),
        ("<core><global-max-size>${heap}</global-max-size></core>".into(), "--define heap=VALUE"),
        ("<core><journal-datasync>yes</journal-datasync></core>".into(), "true or false"),
        ("<core><addresses><address/></addresses></core>".into(), "<address> has no name"),
        ("<core><name></core>".into(), "as XML"),
        ("<project/>".into(), "neither"),
        ("<a>".repeat(50_000) + &"</a>".repeat(50_000), "nested"),
        (include("bad.xml"), "includes itself"),
        (include("absent.xml"), "absent.xml"),
        (include("unheard-of://nowhere/x.xml"), "on this machine"),
    ] {
        fs::write(&file, xml).unwrap();
        import(&file, &out, &[]).assert_refusal(cause);
        assert!(!out.exists());
    }
}

#[test]
fn no_file_is_replaced_unless_that_is_asked_for() {
    let out = scratch_folder();
    let script = out.path().join("broker.mqsc");
    fs::write(&script, "mine").unwrap();
    import(&sample("broker.xml"), out.path(), &[]).assert_refusal("--force");
    assert_eq!(fs::read_to_string(&script).unwrap(), "mine");
    assert!(!script.with_extension("ctka").exists());
}
