//! `highbar mqsc`: runs commands as runmqsc does. The language itself is the kernel's.

mod display;
pub mod doctor;
mod echo;
mod folder;
mod input;
mod runner;
pub mod top;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use highbar_client::Connection;
use highbar_kernel::admin::{self, Reply, Splitter, Summary};

use echo::Echo;
use input::{Input, Line};
use runner::Runner;

use crate::url::UrlOption;

const SOME_FAILED: u8 = 10;
const COULD_NOT_RUN: u8 = 20;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 all succeeded, 10 some failed, 20 could not run.\n\
                        The command HELP lists the commands.")]
pub struct Args {
    #[command(flatten)]
    url: UrlOption,

    /// In place of a URL: reach the queue manager that is running in this folder, with the
    /// console's authority
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    #[command(flatten)]
    script: Script,
}

#[derive(clap::Args, Debug)]
pub struct Script {
    /// Read the commands from this file, not from standard input
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Only check the commands; no queue manager is needed
    #[arg(short = 'v', long)]
    check: bool,

    /// Do not repeat the script's lines
    #[arg(short = 'e', long)]
    no_echo: bool,

    /// Print one line of JSON for each command, and nothing else
    #[arg(long)]
    json: bool,

    /// Print every definition as a script, and read no commands
    #[arg(long, conflicts_with_all = ["file", "check", "json"])]
    dump: bool,
}

/// A way to a queue manager's commands. It gives the reply, as JSON.
pub type Interpreter = Box<dyn FnMut(&str) -> Result<String>>;

pub fn run(args: Args) -> ExitCode {
    args.script.run(|| {
        let Some(data) = &args.data else {
            let mut connection = connect(&args.url)?;
            return Ok(Box::new(move |command| Ok(connection.command(command)?)));
        };
        ensure!(UrlOption::typed().is_empty(), "--data takes no URL, user, channel or TLS option");
        let failure = || format!("AMQ8146E: no queue manager is available in {data:?}");
        folder::connect(data).with_context(failure)
    })
}

impl Script {
    pub fn run(&self, connect: impl FnOnce() -> Result<Interpreter>) -> ExitCode {
        let summary = (!self.check).then(connect).transpose().and_then(|it| run_script(self, it));
        exit_status(summary.map(|summary| summary.all_succeeded()))
    }
}

/// As runmqsc's. An error is printed.
fn exit_status(all_is_well: Result<bool>) -> ExitCode {
    match all_is_well {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => SOME_FAILED.into(),
        Err(error) => {
            let _ = writeln!(io::stderr(), "highbar: {}", admin::printable(&format!("{error:#}")));
            COULD_NOT_RUN.into()
        }
    }
}

/// As clap would, except that for `mqsc` and `doctor` a wrong option counts as not running.
pub fn exit_on_usage<T>(usage: clap::Error) -> T {
    let has_own_status = |word| word == "mqsc" || word == "doctor";
    if usage.use_stderr() && std::env::args_os().nth(1).is_some_and(has_own_status) {
        let _ = usage.print();
        std::process::exit(COULD_NOT_RUN.into());
    }
    usage.exit()
}

fn run_script(args: &Script, connection: Option<Interpreter>) -> Result<Summary> {
    let mut runner = Runner::new(connection, args.json);
    let mut input =
        if args.dump { Input::of_text("DUMP") } else { Input::open(args.file.as_deref())? };
    let is_plain = args.json || args.dump;
    let mut echo = Echo::new(!is_plain && !args.no_echo && !input.is_terminal());
    let mut splitter = Splitter::default();
    loop {
        if input.is_terminal() && !splitter.is_continuing() {
            splitter = Splitter::default();
        }
        if !input.has_line_ready() {
            runner.send_held()?;
        }
        let line = input.next_line(splitter.is_continuing());
        let statement = match line.or_else(|error| runner.send_held().and(Err(error)))? {
            Line::Text(line) => {
                echo.hold(splitter.starts_command(&line).then_some(runner.next_number()), &line);
                let statement = splitter.push(&line);
                if !splitter.is_continuing() {
                    runner.echo(echo.release(statement.as_ref(), &mut input))?;
                }
                statement
            }
            Line::Cancelled => {
                runner.echo(echo.release(splitter.finish().as_ref(), &mut input))?;
                None
            }
            Line::End => {
                if let Some(unfinished) = splitter.finish() {
                    runner.echo(echo.release(Some(&unfinished), &mut input))?;
                    _ = runner.run(unfinished)?;
                }
                break;
            }
        };
        if let Some(statement) = statement
            && runner.run(statement)?.is_break()
        {
            break;
        }
    }
    if !is_plain {
        print(runner.summary.lines())?;
    }
    Ok(runner.summary)
}

fn connect(url: &UrlOption) -> Result<Connection> {
    let options = highbar_client::Options { commands_only: true, ..url.parse()? };
    let url = options.urls.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    Connection::connect(&options)
        .with_context(|| format!("AMQ8146E: no queue manager is available at {url}"))
}

fn print(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")
}

/// Puts the pages of a long reply together.
fn all_pages(mut answer: impl FnMut(&str) -> Result<String>, command: &str) -> Result<Reply> {
    let mut send = |command: &str| -> Result<Reply> {
        Reply::from_json(&answer(command)?).context("the reply cannot be understood")
    };
    let mut reply = send(command)?;
    while let Some(next) = reply.next.take() {
        let page = send(&next)?;
        (reply.outcome, reply.reason) = (page.outcome, page.reason);
        reply.messages.extend(page.messages);
        reply.objects.extend(page.objects);
        reply.lines.extend(page.lines);
        reply.next = page.next;
    }
    Ok(reply)
}
