//! Keeps passwords out of whatever repeats a command: echoes, errors and histories.
//!
//! It must work on commands that do not parse, so it goes by words alone and errs towards hiding.

use alloc::string::String;

/// Ours, and the endings of IBM's, whose commands are refused but may still hold a real one.
const KEYWORD_ENDINGS: [&str; 4] = ["PASSWORD", "PASSWD", "PWD", "INITKEY"];

/// The text with everything hidden from where a secret may start. `None` if none may.
pub fn without_secrets(text: &str) -> Option<String> {
    let upper = text.to_ascii_uppercase();
    let start = after_keyword(&upper).into_iter().chain(after_user(&upper)).min()?;
    Some(format!("{} ********", &text[..start]))
}

/// A name such as PASSWORD.RESET, or a word in prose, is not a keyword with a value.
fn after_keyword(text: &str) -> Option<usize> {
    let ends = KEYWORD_ENDINGS.iter().flat_map(|word| text.match_indices(word));
    let has_value = |end: &usize| {
        let rest = text[*end..].trim_start_matches(|it: char| it.is_whitespace() || it == ',');
        rest.starts_with(['(', '-', '=', ':', '"']) || (rest.starts_with('\'') && rest.len() > 2)
    };
    ends.map(|(start, word)| start + word.len()).filter(has_value).min()
}

/// In a command that sets a user, a misspelt keyword may have the password.
fn after_user(text: &str) -> Option<usize> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut words = words.skip_while(|word| *word == "ZMQSC");
    let (verb, noun) = (words.next()?, words.next()?);
    if noun != "USER" || verb.starts_with("DIS") || verb.starts_with("DEL") {
        return None;
    }
    let start = text.find("USER")? + "USER".len();
    let name = text[start..].trim_start_matches([' ', '(', '-', '\'']);
    let rest =
        name.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "._-@/%".contains(it));
    let rest = rest.trim_start_matches(['\'', ')']);
    (!rest.trim().is_empty()).then_some(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_the_command_is_misspelt() {
        for (command, shown) in [
            ("DEFINE USER('ann') PASSWORD('s3') GROUPS(A)", "DEFINE USER('ann')"),
            ("alter user(ann) pasword('s3')", "alter user(ann)"),
            ("ZMQSC DEF USER-'ann' PASSWORD-'s3'", "ZMQSC DEF USER-'ann'"),
            ("DEFINE USER('ann PASSWORD('s3')", "DEFINE USER('ann"),
            ("DEFIN USR(ann) password ('s3')", "DEFIN USR(ann) password"),
            ("* ALTER QMGR KEYRPWD('s3')", "* ALTER QMGR KEYRPWD"),
        ] {
            assert_eq!(without_secrets(command), Some(format!("{shown} ********")));
        }
        for command in ["DEFINE CHANNEL(PASSWORD.SVRCONN)", "DIS USER(*) ALL", "DEF QL('PASSWORD')"]
        {
            assert_eq!(without_secrets(command), None);
        }
    }
}
