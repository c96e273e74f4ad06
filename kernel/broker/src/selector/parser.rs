//! From tokens to an expression, by recursive descent. What can be known of types without a
//! message is checked on the way.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::field;
use super::lexer::{self, BAD_NUMBER, Token};
use super::{
    Comparison, Expression, Flaw, Id, NESTING_MAX, Operator, Pattern, Selector, TOKEN_BYTES,
    TextTest,
};

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];
const SUMS: [(&str, Operator); 2] = [("+", Operator::Add), ("-", Operator::Subtract)];
const PRODUCTS: [(&str, Operator); 3] =
    [("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Condition,
    Number,
    Text,
}

struct Parser {
    /// The next is last.
    tokens: Vec<(usize, Token)>,
    end: usize,
    nesting: usize,
    properties: BTreeMap<Box<str>, usize>,
    heap_bytes: usize,
}

type Parsed = Result<Expression, Flaw>;
type Rule = fn(&mut Parser) -> Parsed;

pub fn parse(text: &str) -> Result<Selector, Flaw> {
    let mut tokens = lexer::tokens(text)?;
    tokens.reverse();
    let heap_bytes = text.len() + tokens.len() * TOKEN_BYTES;
    let mut parser =
        Parser { tokens, end: text.len(), nesting: 0, properties: BTreeMap::new(), heap_bytes };
    let (start, condition) = (parser.offset(), parser.any()?);
    if !parser.tokens.is_empty() {
        return Err((parser.offset(), "an operator or the end is expected"));
    }
    let condition = condition.expect(Type::Condition, start)?;
    Ok(Selector { condition, properties: parser.properties, heap_bytes: parser.heap_bytes })
}

impl Expression {
    /// `None` if it depends on the message.
    fn known_type(&self) -> Option<Type> {
        match self {
            Self::Field(_) | Self::Id(_) | Self::Property(_) => None,
            Self::Exact(_) | Self::Approximate(_) | Self::Arithmetic(..) => Some(Type::Number),
            Self::Text(_) => Some(Type::Text),
            _ => Some(Type::Condition),
        }
    }

    fn expect(self, wanted: Type, offset: usize) -> Parsed {
        let cause = match wanted {
            _ if self.known_type().is_none_or(|known| known == wanted) => return Ok(self),
            Type::Condition => "a condition is expected",
            Type::Number => "a number is expected",
            Type::Text => "a string is expected",
        };
        Err((offset, cause))
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }
}

impl Parser {
    fn offset(&self) -> usize {
        self.tokens.last().map_or(self.end, |(offset, _)| *offset)
    }

    fn take(&mut self, word: &'static str) -> bool {
        self.tokens.pop_if(|(_, token)| *token == Token::Word(word)).is_some()
    }

    fn take_one_of<T: Copy>(&mut self, words: &[(&'static str, T)]) -> Option<T> {
        words.iter().find(|(word, _)| self.take(word)).map(|(_, meaning)| *meaning)
    }

    fn require(&mut self, word: &'static str, cause: &'static str) -> Result<(), Flaw> {
        if self.take(word) { Ok(()) } else { Err((self.offset(), cause)) }
    }

    fn text(&mut self) -> Result<String, Flaw> {
        let offset = self.offset();
        match self.tokens.pop() {
            Some((_, Token::Text(text))) => Ok(text),
            _ => Err((offset, "a string in single quotes is expected")),
        }
    }

    fn typed(&mut self, wanted: Type, rule: Rule) -> Parsed {
        let offset = self.offset();
        rule(self)?.expect(wanted, offset)
    }

    fn nested(&mut self, rule: Rule) -> Parsed {
        if self.nesting == NESTING_MAX {
            return Err((self.offset(), "a selector may nest at most 32 deep"));
        }
        self.nesting += 1;
        let parsed = rule(self);
        self.nesting -= 1;
        parsed
    }

    fn any(&mut self) -> Parsed {
        self.joined("OR", Self::all, Expression::Or)
    }

    fn all(&mut self) -> Parsed {
        self.joined("AND", Self::negation, Expression::And)
    }

    fn joined(
        &mut self,
        word: &'static str,
        term: Rule,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (start, first) = (self.offset(), term(self)?);
        let mut terms = Vec::new();
        while self.take(word) {
            terms.push(self.typed(Type::Condition, term)?);
        }
        if terms.is_empty() {
            return Ok(first);
        }
        terms.insert(0, first.expect(Type::Condition, start)?);
        Ok(join(terms))
    }

    fn negation(&mut self) -> Parsed {
        if !self.take("NOT") {
            return self.predicate();
        }
        Ok(self.nested(|parser| parser.typed(Type::Condition, Self::negation))?.negated_if(true))
    }

    fn predicate(&mut self) -> Parsed {
        let (start, left) = (self.offset(), self.sum()?);
        if let Some(comparison) = self.take_one_of(&COMPARISONS) {
            return self.comparison(start, left, comparison);
        }
        if self.take("IS") {
            let is_negated = self.take("NOT");
            self.require("NULL", "NULL is expected")?;
            return Ok(Expression::IsNull(Box::new(left)).negated_if(is_negated));
        }
        let is_negated = self.take("NOT");
        if self.take("BETWEEN") {
            let value = left.expect(Type::Number, start)?;
            let least = self.typed(Type::Number, Self::sum)?;
            self.require("AND", "AND is expected")?;
            let operands = Box::new([value, least, self.typed(Type::Number, Self::sum)?]);
            Ok(Expression::Between { is_negated, operands })
        } else if self.take("IN") {
            self.list(left.expect(Type::Text, start)?, is_negated)
        } else if self.take("LIKE") {
            self.like(left.expect(Type::Text, start)?, is_negated)
        } else if is_negated {
            Err((self.offset(), "BETWEEN, IN or LIKE is expected"))
        } else {
            Ok(left)
        }
    }

    fn comparison(&mut self, start: usize, left: Expression, comparison: Comparison) -> Parsed {
        if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            let sides = [left.expect(Type::Number, start)?, self.typed(Type::Number, Self::sum)?];
            return Ok(Expression::Compare(comparison, Box::new(sides)));
        }
        Ok(match [left, self.sum()?] {
            [Expression::Id(field), Expression::Text(id)]
            | [Expression::Text(id), Expression::Id(field)] => {
                Expression::HasId(field, vec![Id::parse(&id)])
                    .negated_if(comparison == Comparison::NotEqual)
            }
            sides => Expression::Compare(comparison, Box::new(sides)),
        })
    }

    fn list(&mut self, value: Expression, is_negated: bool) -> Parsed {
        self.require("(", "( is expected")?;
        let mut texts = vec![self.text()?.into_boxed_str()];
        while self.take(",") {
            texts.push(self.text()?.into());
        }
        self.require(")", "a comma or ) is expected")?;
        Ok(match value {
            Expression::Id(field) => {
                Expression::HasId(field, texts.iter().map(|id| Id::parse(id)).collect())
                    .negated_if(is_negated)
            }
            _ => Expression::Test { is_negated, value: Box::new(value), test: TextTest::In(texts) },
        })
    }

    fn like(&mut self, value: Expression, is_negated: bool) -> Parsed {
        let (start, text, mut escape) = (self.offset(), self.text()?, None);
        if self.take("ESCAPE") {
            let (offset, given) = (self.offset(), self.text()?);
            escape = Some(given.parse().map_err(|_| (offset, "ESCAPE takes one character"))?);
        }
        let pattern = Pattern::new(&text, escape);
        let pattern = pattern.ok_or((start, "the pattern ends in its escape character"))?;
        self.heap_bytes += pattern.heap_bytes();
        Ok(Expression::Test { is_negated, value: Box::new(value), test: TextTest::Like(pattern) })
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&SUMS, Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&PRODUCTS, Self::signed)
    }

    fn arithmetic(&mut self, operators: &[(&'static str, Operator)], operand: Rule) -> Parsed {
        let (start, first) = (self.offset(), operand(self)?);
        let mut rest = Vec::new();
        while let Some(operator) = self.take_one_of(operators) {
            rest.push((operator, self.typed(Type::Number, operand)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        rest.shrink_to_fit();
        Ok(Expression::Arithmetic(Box::new(first.expect(Type::Number, start)?), rest))
    }

    fn signed(&mut self) -> Parsed {
        let Some(sign) = self.take_one_of(&SUMS) else { return self.primary() };
        if let (Operator::Subtract, Some(&(offset, Token::Exact(number)))) =
            (sign, self.tokens.last())
        {
            self.tokens.pop();
            return exact(-number, offset);
        }
        let operand = self.nested(|parser| parser.typed(Type::Number, Self::signed))?;
        Ok(Expression::Arithmetic(Box::new(Expression::Exact(0)), vec![(sign, operand)]))
    }

    fn primary(&mut self) -> Parsed {
        let offset = self.offset();
        Ok(match self.tokens.pop().map(|(_, token)| token) {
            Some(Token::Word("(")) => {
                let inner = self.nested(Self::any)?;
                self.require(")", "an operator or ) is expected")?;
                inner
            }
            Some(Token::Word(word @ ("TRUE" | "FALSE"))) => Expression::Boolean(word == "TRUE"),
            Some(Token::Word("NULL")) => {
                return Err((offset, "NULL can only follow IS or IS NOT"));
            }
            Some(Token::Exact(number)) => exact(number, offset)?,
            Some(Token::Approximate(number)) => Expression::Approximate(number),
            Some(Token::Text(text)) => Expression::Text(text.into()),
            Some(Token::Name(name)) => field::named(&name).unwrap_or_else(|| {
                let next = self.properties.len();
                Expression::Property(*self.properties.entry(name.into()).or_insert(next))
            }),
            Some(Token::Word(_)) | None => return Err((offset, "a name or a value is expected")),
        })
    }
}

fn exact(number: i128, offset: usize) -> Parsed {
    number.try_into().map(Expression::Exact).map_err(|_| (offset, BAD_NUMBER))
}
