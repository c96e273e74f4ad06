//! `highbar import`: another broker's settings, or the messages on one of its queues.
//!
//! A file becomes a tree of [`node::Node`]s. A broker's module makes a [`plan::Plan`] from the
//! nodes that it knows, and judges each. The report then has a row for every node, judged or not.

mod activemq;
mod artemis;
mod drain;
mod grants;
mod listener;
mod names;
mod node;
mod plan;
mod report;
mod shared_store;
mod wildcard;
mod xml;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;

const EXAMPLES: &str = "Examples:
  highbar import etc/broker.xml
  highbar import orders --from amqp://user:password@artemis:61616 --queue ORDERS";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Artemis's broker.xml or ActiveMQ's activemq.xml; with --from, the address of a queue there
    #[arg(value_name = "FILE|ADDRESS")]
    source: OsString,

    #[command(flatten, next_help_heading = "Settings")]
    settings: SettingsOptions,

    #[command(flatten, next_help_heading = "Messages")]
    messages: drain::Options,
}

#[derive(clap::Args)]
#[group(conflicts_with = "from")]
struct SettingsOptions {
    /// Where to write the .ctka and .mqsc files, which are named after FILE
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,

    /// Replace those files if they exist
    #[arg(long)]
    force: bool,

    /// The value of a ${NAME} in the file; may be repeated
    #[arg(long, short = 'D', value_name = "NAME=VALUE", value_parser = parse_definition)]
    define: Vec<(String, String)>,

    /// Also define this queue, which the broker made on demand; may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    add_queue: Vec<String>,

    /// Report as one line of JSON for each property
    #[arg(long)]
    json: bool,
}

fn parse_definition(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(Args { source, settings, messages }: Args) -> Result<()> {
    let text = source.to_string_lossy();
    // It is not repeated, since it may hold a password.
    ensure!(
        !text.trim_start_matches("queue://").contains("://"),
        "give the broker's URL with --from, and its queue by name"
    );
    match messages.from {
        Some(_) => drain::run(&text, &messages),
        None => import_settings(source.as_ref(), &settings),
    }
}

fn import_settings(file: &Path, options: &SettingsOptions) -> Result<()> {
    let root = xml::read(file, &options.define)?;
    let (mut plan, rules) = if let Some(core) = root.itself_or_child("core") {
        (artemis::translate(&root, core, &options.add_queue)?, artemis::RULES)
    } else if let Some(broker) = root.itself_or_child("broker") {
        (activemq::translate(&root, broker, &options.add_queue)?, activemq::RULES)
    } else {
        bail!("{file:?} has neither the <core> of Artemis nor the <broker> of ActiveMQ");
    };
    plan.note_common_defaults()?;
    let name = Path::new(file.file_name().unwrap_or_default());
    let [ctka, mqsc] = ["ctka", "mqsc"].map(|kind| options.out.join(name.with_extension(kind)));
    write_files(options, [(&ctka, plan.ctka()?), (&mqsc, plan.mqsc())])?;

    let (rows, mut output) = (report::rows(&root, rules, plan.notes), io::stdout().lock());
    if options.json {
        return Ok(report::write_json(&rows, &mut output)?);
    }
    report::write_table(&rows, &mut output)?;
    for (old, new) in plan.names.changes() {
        writeln!(output, "Renamed {old:?} to {new}; its clients must use the new name.")?;
    }
    let (ctka, mqsc) = (shell_word(&ctka), shell_word(&mqsc));
    writeln!(output, "Wrote {ctka} and {mqsc}. To start a queue manager with them:")?;
    Ok(writeln!(output, "  highbar run --ctka {ctka} --mqsc {mqsc}")?)
}

fn write_files(options: &SettingsOptions, files: [(&Path, String); 2]) -> Result<()> {
    for (path, _) in &files {
        let is_free = options.force || path.symlink_metadata().is_err();
        ensure!(is_free, "{path:?} exists; name another folder with --out, or give --force");
    }
    fs::create_dir_all(&options.out).with_context(|| format!("cannot make {:?}", options.out))?;
    for (path, text) in files {
        let file = if options.force { File::create(path) } else { File::create_new(path) };
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn shell_word(path: &Path) -> String {
    let text = report::printable(&path.to_string_lossy());
    match text.chars().all(|it| it.is_alphanumeric() || "./_-".contains(it)) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
