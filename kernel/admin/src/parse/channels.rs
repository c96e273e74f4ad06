//! The operands of START, STOP, RESET, PING and RESOLVE CHANNEL, and of SWING.

use alloc::string::String;

use super::object::{Operands, name};
use super::{Refusal, not_offered};
use crate::attributes::NO_YES;
use crate::channels::{Action, Request};
use crate::command::Command;
use crate::lexer::{Lexer, SyntaxError, Token};
use crate::vocabulary::Verb;

pub fn control(verb: Verb, word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let name = name(&lexer.operand(word)?)?;
    let mut operands = Operands::read(lexer)?;
    // Unless it is asked for, starting what runs or stopping what does not is no error.
    let switches = matches!(verb, Verb::Start | Verb::Stop);
    let must_change = switches && operands.choice("IGNSTATE", NO_YES)? == Some(0);
    let (action, allowed) = match verb {
        Verb::Start => (Action::Start { must_change }, "IGNSTATE"),
        Verb::Stop => {
            let at_once = operands.choice("MODE", &["QUIESCE", "FORCE", "TERMINATE"])? > Some(0);
            let may_be_triggered = operands.choice("STATUS", &["STOPPED", "INACTIVE"])? == Some(1);
            (Action::Stop { at_once, may_be_triggered, must_change }, "MODE, STATUS, IGNSTATE")
        }
        // The two ends have no sequence numbers that could disagree.
        Verb::Reset => operands.number::<u32>("SEQNUM").map(|_| (Action::Reset, "SEQNUM"))?,
        Verb::Ping => match operands.number::<u32>("DATALEN")? {
            // IBM's default, which its tools write out.
            None | Some(16) => (Action::Ping, "DATALEN"),
            Some(_) => {
                let text =
                    "DATALEN is not offered with that value: a ping signs in, and sends no data.";
                return Err(Refusal::NotOffered(text.into()));
            }
        },
        _ => match operands.choice("ACTION", &["BACKOUT", "COMMIT"])? {
            Some(0) => (Action::BackOut, "ACTION"),
            Some(_) => {
                let why =
                    "several batches can be in doubt, and it would lose those that did not arrive";
                return Err(not_offered("ACTION(COMMIT)", why));
            }
            None => return Err(SyntaxError::new(lexer.text().len(), "ACTION(BACKOUT)", "").into()),
        },
    };
    operands.end(allowed)?;
    Ok(Command::Channel(Request::Control { name, action }))
}

pub fn swing(word: Token, lexer: &mut Lexer<'_>) -> Result<Command, Refusal> {
    let from = name(&lexer.operand(word)?)?;
    let mut operands = Operands::read(lexer)?;
    let to = operands.take("TOQLOCAL").or_else(|| operands.take("TO"));
    operands.end("TOQLOCAL")?;
    let to = to.ok_or_else(|| SyntaxError::new(lexer.text().len(), "TOQLOCAL(name)", ""))?;
    let is_back = ["", &from].contains(&to.one_value()?.text.as_str());
    let to = if is_back { String::new() } else { name(&to)? };
    Ok(Command::Channel(Request::Swing { from, to }))
}
