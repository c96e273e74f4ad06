//! From a selector's text to tokens. Numbers and names are spelt as in Java.

use alloc::string::String;
use alloc::vec::Vec;

use super::Flaw;

const KEYWORDS: [&str; 11] =
    ["AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE"];
/// Each comes before those that it begins with.
const SIGNS: [&str; 14] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, in upper case, or a sign.
    Word(&'static str),
    Name(String),
    Text(String),
    /// Without its sign, so the least long does not fit an `i64` yet.
    Exact(i128),
    Approximate(f64),
}

type Lexed<'a> = Result<(Token, &'a str), &'static str>;

/// Each token with its byte offset.
pub fn tokens(text: &str) -> Result<Vec<(usize, Token)>, Flaw> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        let (token, after) = token(rest).map_err(|cause| (offset, cause))?;
        tokens.push((offset, token));
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn token(text: &str) -> Lexed<'_> {
    match text.as_bytes() {
        [b'\'', ..] => {
            let (value, rest) = quoted(&text[1..], '\'').ok_or("a string is not closed")?;
            Ok((Token::Text(value), rest))
        }
        [b'"', ..] => {
            let (name, rest) = quoted(&text[1..], '"').ok_or("a quoted name is not closed")?;
            Ok((Token::Name(name), rest))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        [b'!', b'=', ..] => Err("\"not equal\" is written <>"),
        _ if text.starts_with(is_in_name) => {
            let (name, rest) = text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len()));
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(name));
            Ok((keyword.map_or_else(|| Token::Name(name.into()), Token::Word), rest))
        }
        _ => SIGNS
            .into_iter()
            .find_map(|sign| Some((Token::Word(sign), text.strip_prefix(sign)?)))
            .ok_or("this character has no meaning in a selector"),
    }
}

/// Up to the closing quote. A doubled quote stands for itself.
fn quoted(mut rest: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (part, after) = rest.split_once(quote)?;
        value += part;
        let Some(after_quote) = after.strip_prefix(quote) else { return Some((value, after)) };
        value.push(quote);
        rest = after_quote;
    }
}

fn number(text: &str) -> Lexed<'_> {
    let is_hex = matches!(text.as_bytes(), [b'0', b'x' | b'X', ..]);
    let mut previous = ' ';
    let end = text.find(|character| {
        let follows_e = matches!(core::mem::replace(&mut previous, character), 'e' | 'E');
        let is_exponent_sign = matches!(character, '+' | '-') && follows_e && !is_hex;
        !(is_in_name(character) || character == '.' || is_exponent_sign)
    });
    let (literal, rest) = text.split_at(end.unwrap_or(text.len()));
    let digits = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    // Hexadecimal and octal give a long's bits, as in Java.
    let bits = |digits, radix| u64::from_str_radix(digits, radix).map(|it| it.cast_signed().into());
    let exact = match digits.as_bytes() {
        _ if is_hex => bits(&digits[2..], 16),
        bytes if !bytes.iter().all(u8::is_ascii_digit) => {
            let value = match literal.strip_suffix(['f', 'F']) {
                Some(single) => single.parse::<f32>().map(f64::from),
                None => literal.strip_suffix(['d', 'D']).unwrap_or(literal).parse(),
            };
            let value = value.ok().filter(|value| value.is_finite());
            return Ok((Token::Approximate(value.ok_or(BAD_NUMBER)?), rest));
        }
        [b'0', ..] => bits(digits, 8),
        _ => digits.parse::<u64>().map(i128::from),
    };
    Ok((Token::Exact(exact.map_err(|_| BAD_NUMBER)?), rest))
}

pub const BAD_NUMBER: &str = "a number is malformed or out of range";
