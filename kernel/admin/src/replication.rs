//! The commands and displays of high availability and disaster recovery.

use highbar_broker::replica::{Command, Refusal};
use highbar_broker::system::System;
use highbar_queues::Reason;

use super::lexer::{Lexer, SyntaxError, Token};
use super::reply::{Reply, View};
use super::vocabulary::{Noun, Verb};

const NO_HA: &str = "This queue manager is not one of an HA pair";
const NO_DR: &str = "This queue manager has no disaster recovery";

/// What follows SUSPEND, RESUME or SET, and `word`, which is HA or DR.
pub fn parse(
    (verb, noun): (Verb, Noun),
    word: Token,
    lexer: &mut Lexer<'_>,
) -> Result<Command, SyntaxError> {
    use Command::*;
    lexer.operand(word)?.no_value()?;
    let command = match verb {
        Verb::Suspend => Suspend,
        Verb::Resume => Resume,
        _ => {
            let expected = if noun == Noun::Ha { "ROLE or PREFERRED" } else { "ROLE" };
            let keyword = lexer.required_keyword(expected)?;
            let (values, commands): (&[&str], &[Command]) = match (noun, keyword.text.as_str()) {
                (Noun::Ha, "PREFERRED") => (&["HERE", "NONE"], &[SetPreferred, ClearPreferred]),
                (Noun::Ha, "ROLE") => (&["PRIMARY"], &[MakeHaPrimary]),
                (_, "ROLE") => (&["PRIMARY", "SECONDARY"], &[MakeDrPrimary, MakeDrSecondary]),
                _ => return Err(keyword.unexpected(expected)),
            };
            commands[lexer.operand(keyword)?.one_value()?.one_of(values)?]
        }
    };
    lexer.end()?;
    Ok(command)
}

pub async fn run(system: &System, command: Command) -> Result<Reply, Reply> {
    let (view, done) = match command {
        Command::Suspend => (View::HaStatus, "This half is suspended from its HA pair."),
        Command::Resume => (View::HaStatus, "This half takes part in its HA pair again."),
        Command::SetPreferred => (View::HaStatus, "This half is the preferred location."),
        Command::ClearPreferred => (View::HaStatus, "There is no preferred location."),
        Command::MakeHaPrimary => (View::HaStatus, "This half is made the HA primary."),
        Command::MakeDrPrimary => (View::DrStatus, "This site is made the DR primary."),
        Command::MakeDrSecondary => (View::DrStatus, "This site is made the DR secondary."),
    };
    let refused = |cause: &str| Reply::refusal(format!("Nothing was changed. {cause}."));
    if let Some(cause) = absence(system, view) {
        return Err(refused(cause));
    }
    system.replica.command(command).await.map_err(|refusal| {
        let cause = format!("{refusal}");
        let text = format!("That was refused: {}.", cause.trim_end_matches('.'));
        // By this a node knows to try again.
        let reason = (refusal == Refusal::SteppingDown).then(|| Reason::Quiescing.code());
        Reply { reason, ..Reply::refusal(text) }
    })?;
    Ok(Reply::done(id!("MQSC9062I"), done))
}

/// Why there is nothing for the view to show, if it is of replication that is not configured.
pub fn absence(system: &System, view: View) -> Option<&'static str> {
    match view {
        View::HaStatus if system.replica.status().ha.is_none() => Some(NO_HA),
        View::DrStatus if system.replica.status().dr.is_none() => Some(NO_DR),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Command::*;
    use crate::command::Command;
    use crate::{mqsc_lines, only_statement, parse};

    #[test]
    fn each_command_is_read_in_both_spellings_and_a_wrong_one_names_the_choices() {
        let read = |text| parse::parse(&only_statement(text).unwrap()).command;
        for (text, meant) in [
            ("suspend ha", Suspend),
            ("RESUME HA", Resume),
            ("SET HA PREFERRED(HERE)", SetPreferred),
            ("ZMQSC SET HA PREFERRED-NONE", ClearPreferred),
            ("SET HA ROLE(PRIMARY)", MakeHaPrimary),
            ("SET DR ROLE(PRIMARY)", MakeDrPrimary),
            ("set dr role(secondary)", MakeDrSecondary),
        ] {
            assert_eq!(read(text), Ok(Command::Replicate(meant)), "{text}");
        }
        for (text, expected) in [
            ("SET HA", "ROLE or PREFERRED"),
            ("SET HA ROLE(SECONDARY)", "expected PRIMARY"),
            ("SET DR PREFERRED(HERE)", "expected ROLE"),
            ("SUSPEND HA NOW", "NOW"),
            ("SUSPEND DR", "is not offered"),
        ] {
            let shown = mqsc_lines(&read(text).unwrap_err()).concat();
            assert!(shown.contains(expected), "{text}: {shown}");
        }
    }
}
