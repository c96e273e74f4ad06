use alloc::format;
use alloc::string::String;

use highbar_queues::{Definition, Kind, Value};

use super::{command, parsed, refusal, texts};
use crate::attributes::{self, ALTERED_MS, ATTRIBUTES, CREATED_MS};
use crate::command::Command;
use crate::dump::command_lines;
use crate::reply::{Datum, Object, Outcome, Position};
use crate::{COMMAND_BYTES_MAX, check, mqsc_lines, split};

#[test]
fn plus_resumes_at_the_first_text_and_minus_at_column_one() {
    assert_eq!(texts("DEF QL(A+  \n   B) DESCR('x-\n  y')"), ["DEF QL(AB) DESCR('x  y')"]);
    assert_eq!(texts("DEF QL(A) +\n\nDEF QL(+B+)"), ["DEF QL(A) ", "DEF QL(+B+)"]);
}

#[test]
fn a_comment_is_skipped_whole_even_inside_a_command() {
    assert_eq!(texts("* a +\nDEF QL(A) +\n* b\n*c +\n  SHARE\n  * d\n;\n"), ["DEF QL(A) SHARE"]);
    assert_eq!(texts("DIS QL(+\n  *)"), ["DIS QL(*)"]);
}

#[test]
fn a_command_that_is_cut_off_or_too_long_never_runs() {
    assert!(refusal("DELETE QL(A) +\n").contains("found the end of the input"));
    let longest = format!("PING{:1$}QMGR", "", COMMAND_BYTES_MAX - 8);
    assert_eq!(command(&longest), Command::Ping);
    assert!(refusal(&format!("{longest};")).contains("at most 32768 bytes"));
    let script = format!("{}DELETE QL(A)\nPING QMGR", "é +\n".repeat(COMMAND_BYTES_MAX));
    let faults = split(&script).map(|statement| statement.fault().is_some());
    assert!(faults.eq([true, false]));
}

#[test]
fn every_way_of_writing_a_command_gives_the_same_one() {
    let plain =
        command("DEFINE QLOCAL('A.B') 64BIT(YES) MAXDEPTH(7) DESCR('it''s') NOSHARE REPLACE");
    for text in [
        "def ql(a.b) 64bit(yes) maxdepth(7) descr('it''s  ') noshare replace;",
        "\tDEFINE\tQLOCAL ( A.B ),,64BIT (YES),MAXDEPTH(007)DESCR ('it''s')\u{A0}NOSHARE REPLACE",
        "ZMQSC DEFINE QL-'A.B' 64BIT-YES MAXDEPTH-7 DESCR-'it''s' NOSHARE REPLACE",
        "zmqsc defi ql-a.b 64bit-yes maxdepth-7 descr-'it''s' share-no replace-yes",
    ] {
        assert_eq!(command(text), plain, "{text}");
    }
    assert_ne!(command("CLEAR QL(a)"), command("CLEAR QL('a')"));
    assert_eq!(command("ALT QA(A) TARGQ('')"), command("ALTER QALIAS(A) TARGET(' ')"));
}

#[test]
fn zmqsc_keeps_the_meanings_of_z_tpf() {
    assert_eq!(command("ZMQSC ALT QL-A MAXDEPTH-0"), command("ALTER QL(A) MAXDEPTH(999999999)"));
    assert_ne!(command("ALTER QL(A) MAXDEPTH(0)"), command("ALTER QL(A) MAXDEPTH(999999999)"));
    assert_eq!(command("ZCTKA ALTER MQM-64M"), command("zctka alt mqm=64m"));
    assert_eq!(command("ZMQSC DEF QL ?"), command("HELP DEFINE QLOCAL"));
}

#[test]
fn a_syntax_error_gives_line_column_and_what_was_expected() {
    for (text, at, expected) in [
        ("DEFI QL(A)", "1, column 1", "ALTER, CHECKPOINT"),
        ("DEFINE QX(A)", "1, column 8", "QLOCAL, QALIAS"),
        ("DEFINE QL", "1, column 10", "a value for QL"),
        ("DEFINE QL(A=B)", "1, column 11", "a name of 1 to 255"),
        ("DEFINE QL-A", "1, column 10", "\"(\""),
        ("DEFINE QL(A", "1, column 12", "\")\" to close QL"),
        (
            "DEF QL(A) +\n* x\n  DESCR('é') MAXDEPTH(-1)",
            "3, column 23",
            "a number from 0 to 999999999",
        ),
        ("DEF QL(A) MAXDEPTH(99999999999999999999)", "1, column 20", "a number from 0"),
        ("DEF QL(A) DESCR()", "1, column 17", "a value for DESCR"),
        ("DEF QL(A) DESCR(a b)", "1, column 19", "one value for DESCR"),
        ("DEF QL(A) DESCR('a)", "1, column 17", "a quote to close"),
        ("DEF QL(A) DESCR(\"a\")", "1, column 17", "straight single quotes"),
        ("DEF QL(A) DESCR(‘a’)", "1, column 17", "straight single quotes"),
        ("DEF QL(A) DESCR('\u{1B}[2J')", "1, column 18", "printable text"),
        ("DEF QL(A) PUT(MAYBE)", "1, column 15", "DISABLED or ENABLED"),
        ("DEF QL(A) SHARE(YES)", "1, column 17", "no value after SHARE"),
        ("DEF QL(A) SHARE NOSHARE", "1, column 17", "SHARE only once"),
        ("DEF QL(A) REPLACE NOREPLACE", "1, column 19", "only one of"),
        ("DEF QL(A) DEFPRTY(1) DEFPRTY(1)", "1, column 22", "each keyword only once"),
        ("DEF QL(A) TARGET(B)", "1, column 11", "an attribute of QLOCAL"),
        ("DEF QL(A); DEF QL(B)", "1, column 12", "a new line"),
        ("CLEAR QL(A*)", "1, column 10", "a name of"),
        ("DIS QL(A*B)", "1, column 8", "a name of"),
        ("DIS QL(*) WHERE(CURDEPTH LK 1)", "1, column 26", "EQ, NE, LT"),
        ("DIS QL(*) WHERE(PUT EQ OFF)", "1, column 24", "DISABLED or ENABLED"),
        ("PING QMGR\nPING QMGR", "2, column 1", "one command"),
    ] {
        let error = refusal(text);
        let start = format!("AMQ8405E: Syntax error at line {at}: expected {expected}");
        assert!(error.starts_with(&start), "{text}\n{error}");
    }
}

#[test]
fn an_error_in_the_joined_text_is_placed_in_the_script() {
    let statement = split("\n\nDEF QL(A) DESCR('é') +\n     BOGUS").next().unwrap();
    let mut reply = parsed(statement.text()).unwrap_err();
    statement.relocate(&mut reply);
    assert_eq!(reply.position, Some(Position { line: 4, column: 6 }));
}

#[test]
fn what_is_not_offered_fails_by_name_whatever_its_operands() {
    for (text, name) in [
        ("def topic(T) topicstr('a/b')", "DEFINE TOPIC"),
        ("ALTER AUTHINFO(+QMNAME+) {{ x }}", "ALTER AUTHINFO"),
        ("DEF CHL(+QMNAME+) CHLTYPE(SVR) CONNAME(X)", "CHLTYPE(SVR)"),
        ("SET AUTHREC PROFILE(**) OBJTYPE(TOPIC) AUTHADD(PUB)", "AUTHREC OBJTYPE(TOPIC)"),
        ("REFRESH SECURITY(*) TYPE(SSL)", "REFRESH SECURITY TYPE(SSL)"),
        ("SUSPEND QMGR CLUSTER(C)", "SUSPEND QMGR"),
        ("DEF QA(A) TARGTYPE(TOPIC)", "TARGTYPE(TOPIC)"),
        ("ZMQSC DEF QL-A COMMON-YES", "COMMON(YES)"),
        ("ZCYCL CRAS", "ZCYCL CRAS"),
    ] {
        assert!(refusal(text).starts_with(&format!("MQSC9001E: {name} is not offered")), "{text}");
    }
}

#[test]
fn a_security_rule_is_accepted_only_when_it_asks_for_nothing() {
    for rule in ["CONNAUTH('A')", "SSLKEYR('/k')", "SUITEB(128_BIT,192_BIT)"] {
        let refusal = parsed(&format!("ALTER QMGR MAXUMSGS(5) {rule}")).unwrap_err();
        assert_eq!(refusal.outcome, Outcome::Failed, "{rule}");
    }
    assert!(parsed("ALTER QMGR CHLAUTH(DISABLED) CONNAUTH(' ')").is_ok());
}

#[test]
fn attributes_without_effect_share_one_warning_that_names_them() {
    let checked = |text| mqsc_lines(&check(&split(text).next().unwrap()).unwrap());
    assert_eq!(
        checked("DEF QL(A) CLUSTER(C) MAXDEPTH(1) NOHARDENBO"),
        ["MQSC9002W: CLUSTER, HARDENBO have no effect here."]
    );
    assert_eq!(checked("ALTER QMGR CHIDISPS(5)"), ["MQSC9002W: CHIDISPS has no effect here."]);
    for asks_nothing in [
        "DEF QL(A) MAXDEPTH(1) CLUSTER(' ') HARDENBO STREAMQ(' ') STRMQOS(BESTEF) CAPEXPRY(NOLIMIT)",
        "ALTER QMGR REPOS(' ') PERFMEV(DISABLED) CUSTOM(' ')",
    ] {
        assert!(checked(asks_nothing).is_empty(), "{asks_nothing}");
    }
}

#[test]
fn a_promise_that_would_not_be_kept_fails_the_command_by_name() {
    let of_queue = "MAXFSIZE(20) QSGDISP(SHARED)";
    let of_qmgr = "PERFMEV(ENABLED) REPOS(C) CCSID(37) MAXHANDS(9) CMDSCOPE(*)";
    for (head, promises) in [("DEFINE QLOCAL(A)", of_queue), ("ALTER QMGR", of_qmgr)] {
        for promise in promises.split(' ') {
            let refusal = refusal(&format!("{head} {promise}"));
            assert!(refusal.starts_with(&format!("MQSC9001E: {promise} is not")), "{refusal}");
        }
    }
}

#[test]
fn a_cap_on_expiry_is_a_number_of_tenths_in_either_spelling() {
    for good in ["CAPEXPRY(600)", "CAPEXPRY(nolimit)", "CUSTOM('CAPEXPRY(600)')", "CUSTOM(' ')"] {
        assert!(matches!(command(&format!("ALTER QREMOTE(A) {good}")), Command::Alter { .. }));
    }
    for bad in ["CAPEXPRY(0)", "CAPEXPRY(1000000000)", "CUSTOM(X)", "CUSTOM('CAPEXPRY(0)')"] {
        let refusal = refusal(&format!("ALTER QLOCAL(A) {bad}"));
        assert!(refusal.contains("from 1 to 999999999"), "{refusal}");
    }
}

#[test]
fn the_dump_of_a_stored_value_that_is_now_refused_still_loads() {
    let size = attributes::find(Kind::LocalQueue, "MAXFSIZE").unwrap();
    let old = Definition::new(Kind::LocalQueue, "A").with(size.id, Value::Text("20".into()));
    let dump = command_lines(&old, None).join("\n");
    assert!(dump.contains("\n*  MAXFSIZE('20')"), "{dump}");
    assert!(matches!(command(&dump), Command::Define { replace: true, .. }));
}

#[test]
fn where_compares_numbers_as_numbers_and_text_by_pattern() {
    let object = Object(
        [
            ("CURDEPTH", Datum::Number(10)),
            ("DESCR", Datum::Text("Pay day".into())),
            ("SHARE", Datum::Flag(true)),
        ]
        .map(|(keyword, datum)| (String::from(keyword), datum))
        .into(),
    );
    for (condition, passes) in [
        ("CURDEPTH GT 9", true),
        ("curdepth,le,9", false),
        ("CURDEPTH GE 10", true),
        ("CURDEPTH NE 10", false),
        ("DESCR LK 'Pay*'", true),
        ("DESCR NL 'Pay*'", false),
        ("DESCR EQ 'Pay'", false),
        ("SHARE EQ YES", true),
        ("TARGET NE A", false),
    ] {
        let Command::Display(query) = command(&format!("DIS Q(*) WHERE({condition})")) else {
            panic!()
        };
        assert_eq!(query.filter.unwrap().passes(&object), passes, "{condition}");
    }
}

#[test]
fn attributes_names_and_ids_pair_off_and_defaults_are_possible() {
    for attribute in ATTRIBUTES {
        assert!(attribute.shape.read(attribute.default).is_some(), "{}", attribute.name);
        assert!(!attribute.is_refused(&attribute.default_value()), "{}", attribute.name);
        assert!(![CREATED_MS, ALTERED_MS].contains(&attribute.id), "{}", attribute.name);
        for other in ATTRIBUTES {
            assert_eq!(
                attribute.name == other.name,
                attribute.id == other.id,
                "{}",
                attribute.name
            );
        }
        for &kind in attribute.kinds {
            assert_eq!(attributes::find(kind, attribute.name), Some(attribute));
        }
    }
}
