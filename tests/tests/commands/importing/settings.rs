//! Another broker's configuration file.

use std::fs;
use std::path::{Path, PathBuf};

use highbar_tests::{Ended, Host, Process, Server, Setup, highbar, repository, scratch_folder};
use serde_json::{Value, json};

use crate::assert_shows;

fn sample(name: &str) -> PathBuf {
    repository().join("tests/tests/commands/importing").join(name)
}

fn import(file: &Path, out: &Path, arguments: &[&str]) -> Ended {
    let mut command = highbar();
    command.arg("import").arg(file).arg("--out").arg(out).args(arguments);
    Process::run(command, "")
}

struct Report(Vec<Value>);

impl Report {
    fn of(file: &Path, out: &Path, arguments: &[&str]) -> Self {
        let ended = import(file, out, &[arguments, &["--json"]].concat());
        Self(ended.assert_success().lines().map(|it| serde_json::from_str(it).unwrap()).collect())
    }

    /// Each is the end of a property's name, its outcome, and a part of what is said of it.
    #[track_caller]
    fn assert_has(&self, expected: &[(&str, &str, &str)]) {
        let text = |row: &Value, key: &str| row[key].as_str().unwrap().to_owned();
        for (property, outcome, detail) in expected {
            let found = self.0.iter().find(|row| text(row, "property").ends_with(property));
            let row = found.unwrap_or_else(|| panic!("{property} has no row"));
            assert!(row["outcome"] == *outcome && text(row, "detail").contains(detail), "{row}");
        }
    }
}

/// Starts a queue manager from what was written, once every command is known to succeed twice.
fn start(setup: Setup, stem: &str) -> (Setup, Server) {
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
    for setting in "QMNAME(shop_one) MQM(100M) LOG(36M) BATCHWAIT(744us) BATCHSIZE(492K) \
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
        ("in_box_2", json!({"DESCR": "Was in-box"})),
        ("news.red", json!({"BOTHRESH": 10})),
    ] {
        assert_queue(&server, name, expected);
    }
    assert!(["late", "orders.eu.late"].iter().all(|it| authority(&server, it).contains("tills")));
    let vip = authority(&server, "orders.vip");
    assert!(vip.contains("staff") && !vip.contains("tills") && !vip.contains("GET"), "{vip}");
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
        ("create-bindings-dir", "not needed", "makes its folders"),
        ("create-journal-dir", "not needed", "makes its folders"),
        ("journal-datasync", "mapped", "DATASYNC=YES"),
        ("journal-sync-non-transactional", "mapped", "CAN LOSE"),
        ("journal-min-files", "mapped", "LOG=36M"),
        ("journal-pool-files", "not needed", "ring"),
        ("journal-compact-min-files", "not needed", "never compacted"),
        ("journal-compact-percentage", "not needed", "never compacted"),
        ("max-disk-usage", "mapped", "DISKMAX=90"),
        ("flux-capacitor/charge", "unsupported", "no such setting"),
        ("acceptor[amqp]", "mapped", "--listen 0.0.0.0:5672, once a user"),
        ("acceptor[all]", "unsupported", "only AMQP"),
        ("[#]/redelivery-delay", "not needed", ""),
        ("[orders.#]/redelivery-delay", "unsupported", "at once"),
        ("[made.later]/address-full-policy", "unsupported", "--add-queue"),
        ("[orders.vip]/permission[send]/roles", "unsupported", "o'neil"),
        ("permission[manage]/roles", "unsupported", "mqm"),
        ("queue[orders.eu]/max-consumers", "mapped", "NOSHARE"),
        ("queue[late]/last-value", "unsupported", ""),
        ("address[news]", "unsupported", "not copied"),
        ("queue[news.red]/filter/string", "unsupported", "selector"),
    ]);
    let table = import(&sample("broker.xml"), out.path(), &["--force"]).assert_success().to_owned();
    assert!(table.contains("address-settings.xml:3 ") && table.contains("\"in-box\" to in_box_2"));
    assert!(!format!("{table}{:?}", report.0).contains("hunter2"));
}

#[test]
fn nobody_gains_authority_by_the_import() {
    let folder = scratch_folder();
    let file = folder.path().join("roles.xml");
    let xml = "<core><security-settings>\
        <security-setting match='#'><permission type='send' roles='staff,mqm'/>\
        <permission type='consume' roles='staff'/></security-setting>\
        <security-setting match='pay::pay'><permission type='consume' roles='clerks'/>\
        </security-setting></security-settings>\
        <addresses><address name='pay'/><address name='tea'/></addresses></core>";
    fs::write(&file, xml).unwrap();
    Report::of(&file, folder.path(), &[]).assert_has(&[
        ("[#]/permission[send]/roles", "unsupported", "mqm may do anything"),
        ("[pay::pay]/permission[consume]/roles", "mapped", "GET"),
    ]);
    let script = fs::read_to_string(file.with_extension("mqsc")).unwrap();
    let grants = script.lines().filter_map(|line| line.strip_prefix("SET AUTHREC PROFILE"));
    let expected = [
        "('pay') OBJTYPE(QUEUE) GROUP('clerks') AUTHADD(GET)",
        "('pay') OBJTYPE(QUEUE) GROUP('staff') AUTHADD(PUT)",
        "('tea') OBJTYPE(QUEUE) GROUP('staff') AUTHADD(GET,PUT)",
    ];
    assert_eq!(Vec::from_iter(grants), expected);
}

#[test]
fn activemq_settings_and_queues_start_a_queue_manager() {
    let setup = Setup::new(Host::Linux);
    Report::of(&sample("activemq.xml"), setup.folder(), &[]).assert_has(&[
        ("kahaDB/directory", "mapped", "--data"),
        ("journalMaxFileLength", "mapped", "LOG=48M"),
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
        ("topic[prices]", "unsupported", "no topics"),
        ("[amqp]/uri", "mapped", "--listen 127.0.0.1:5672"),
        ("[openwire]/uri/maximumConnections", "unsupported", "only AMQP"),
    ]);
    let (_setup, server) = start(setup, "activemq");
    let general = json!({"MAXMEM": 1024, "MSGDLVSQ": "FIFO", "BOQNAME": "ActiveMQ.DLQ"});
    assert_queue(&server, "audit", general);
    let specific = json!({"MAXMEM": 0, "MSGDLVSQ": "PRIORITY", "BOQNAME": "DEAD.stock.out"});
    assert_queue(&server, "stock.out", specific);
    assert_queue(&server, "DEAD.stock.out", json!({"BOTHRESH": 0}));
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
