//! The script that runs at every start.
//!
//! A queue manager must not serve with less protection than its script asks for. So a command that
//! cannot be read stops the start, and so does a rule that does not take effect. Other failures are
//! shown and passed over, since the script's objects exist from the second start on, and a full
//! volume must still come up and drain.

use alloc::vec::Vec;

use highbar_broker::security::{CHLAUTH, Caller};
use highbar_broker::system::System;
use highbar_hal::console::Severity;

use super::command::Command;
use super::console::show_pages;
use super::defining;
use super::lexer::{Lexer, Spelling};
use super::parse::{Parsed, parse};
use super::render::mqsc_lines;
use super::reply::{Message, Outcome, Reply, Summary, id};
use super::script::{Statement, split};
use super::security::{ChannelEdit, Request};
use super::vocabulary::{self, NOUNS, Verb};

/// The objects that say who may do what, whether or not they are offered.
const RULE_NOUNS: [&str; 7] =
    ["USER", "AUTHREC", "CHANNEL", "CHLAUTH", "QMGR", "AUTHINFO", "POLICY"];

/// Each has the line of the command that stops the start.
#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error("at line {} has a syntax error: {}", .0, mqsc_lines(.1).join(" "))]
    Syntax(usize, Reply),
    #[error("at line {} did not take effect: {}", .0, mqsc_lines(.1).join(" "))]
    NotInForce(usize, Reply),
    #[error(
        "at line {0} did not take effect: the queue manager has CHLAUTH(DISABLED). Say in the \
         script which is meant: ALTER QMGR CHLAUTH(ENABLED), or CHLAUTH(DISABLED)"
    )]
    RulesDisabled(usize),
}

/// Finds what is wrong with a script before any of it runs, and before a copy begins to wait.
pub fn check_start_up_script(script: &str) -> Result<(), ScriptError> {
    for statement in split(script) {
        match parse(&statement).command {
            Ok(Command::End) => break,
            Err(reply) if reply.outcome == Outcome::SyntaxError => {
                return Err(ScriptError::Syntax(statement.first_line(), reply));
            }
            Err(reply) if is_rule(&statement) => {
                return Err(ScriptError::NotInForce(statement.first_line(), reply));
            }
            _ => {}
        }
    }
    Ok(())
}

/// It must have passed [`check_start_up_script`].
pub async fn run_start_up_script(system: &System, script: &str) -> Result<(), ScriptError> {
    if let Err(reason) = super::objects::define_defaults(system).await {
        let text = format_args!("The SYSTEM.DEFAULT objects were not made: {reason}");
        system.console.say(id::START_UP_FAILURE, text);
    }
    let (mut summary, mut first_channel_rule, mut sets_switch) = (Summary::default(), None, false);
    let (statements, mut defined) = (Vec::from_iter(split(script)), Vec::new().into_iter());
    for (number, statement) in statements.iter().enumerate() {
        let Parsed { spelling, command } = parse(statement);
        let mut leaves_gap = false;
        match &command {
            Ok(Command::Security(Request::SetRule(_))) => {
                first_channel_rule.get_or_insert(statement.first_line());
            }
            Ok(Command::Security(Request::SetChannel(edit))) => {
                leaves_gap = guards_more(system, edit)
            }
            Ok(Command::Alter { change, .. }) => {
                sets_switch |= change.values.iter().any(|(attribute, _)| attribute.id == CHLAUTH);
            }
            _ => {}
        }
        let reply = match command {
            Ok(Command::End) => break,
            Ok(Command::Security(request)) if is_done(system, &request) => Reply::default(),
            Ok(Command::Define { .. }) => {
                if defined.len() == 0 {
                    defined =
                        defining::run_leading(system, &statements[number..]).await.into_iter();
                }
                defined.next().expect("this one was among them")
            }
            Ok(command) => super::run(system, &Caller::console(), command).await,
            Err(refusal) => refusal,
        };
        summary.count(reply.outcome);
        if !reply.is_ok() {
            // A sender that runs cannot be deleted, and keeps nobody out.
            let is_harmless = |it: &Message| [id::ALREADY_EXISTS, id::IN_USE].contains(&it.id);
            let was_defined = !leaves_gap && reply.messages.iter().any(is_harmless);
            // Damaged records admit nobody, and the console must come up to reset them.
            if is_rule(statement) && !was_defined && !system.security.is_damaged() {
                return Err(ScriptError::NotInForce(statement.first_line(), reply));
            }
            let text = format!("The start-up command at line {} failed:", statement.first_line());
            system.console.say(id::START_UP_FAILURE, text);
        }
        let is_routine =
            reply.messages.iter().all(|message| message.id.severity() == Severity::Info);
        if !is_routine || !reply.objects.is_empty() || !reply.lines.is_empty() {
            show_pages(system, spelling, reply).await;
        }
    }
    if let Some(line) =
        first_channel_rule.filter(|_| !sets_switch && !system.security.has_rules_enabled())
    {
        return Err(ScriptError::RulesDisabled(line));
    }
    if summary.read > 0 {
        let text = format!("Start-up script: {}", summary.lines().join(" "));
        system.console.say(id!("MQSC9007I"), text);
    }
    Ok(())
}

/// Whether it asks for a protection that the channel of its name lacks.
fn guards_more(system: &System, edit: &ChannelEdit) -> bool {
    let Some(channel) = system.security.rules().channel(&edit.name) else { return false };
    let adds = |asked: &str, held: &str| !asked.is_empty() && held.is_empty();
    adds(&edit.given.agent_user, &channel.agent_user)
        || adds(&edit.given.cipher, &channel.cipher)
        || adds(&edit.given.subject, &channel.subject)
        || (edit.asks_for_certificate() && !channel.needs_certificate)
}

/// Whether the rules are already as the request would leave them, so that it could only fail.
fn is_done(system: &System, request: &Request) -> bool {
    let rules = system.security.rules();
    match request {
        Request::SetRule(edit) => edit.is_done(&rules),
        Request::DeleteUser { name, .. } => !rules.users.contains_key(name),
        Request::DeleteChannel { name, .. } => rules.channel(name).is_none(),
        Request::DeleteAuthority { grants, .. } => {
            !grants.iter().any(|grant| rules.grants.contains_key(grant))
        }
        _ => false,
    }
}

/// Goes by the verb and the noun alone, as a rule that is not offered gives no command.
fn is_rule(statement: &Statement) -> bool {
    let mut lexer = Lexer::new(statement.text());
    let mut word = || lexer.keyword().ok().flatten().map(|it| it.text).unwrap_or_default();
    let (verb, spelling) = match word() {
        first if first == "ZMQSC" => (word(), Spelling::Tpf),
        first => (first, Spelling::Mqsc),
    };
    let changes = |verb| matches!(verb, Verb::Define | Verb::Alter | Verb::Delete | Verb::Set);
    lexer.spelling = spelling;
    let noun = lexer.keyword().ok().flatten().and_then(|it| vocabulary::find(NOUNS, &it.text));
    vocabulary::find_verb(&verb, spelling).is_some_and(|verb| changes(verb.2))
        && noun.is_some_and(|noun| RULE_NOUNS.contains(&noun.0))
}
