//! The brokers' patterns for names, as the generic profiles that the core can match.

use highbar_kernel::security::generic;

pub const NO_QUEUE_MATCHES: &str =
    "It matches no queue in the file; name any that were made on demand with --add-queue";

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: char,
    pub one_word: char,
    pub any_words: char,
}

pub struct Pattern {
    syntax: Syntax,
    profile: String,
}

impl Syntax {
    pub fn pattern(self, text: &str) -> Pattern {
        let mut profile = String::new();
        for character in text.chars() {
            if character == self.one_word {
                profile += "?*";
            } else if character == self.any_words {
                // Artemis reads `a#` as `a.#`.
                profile += if profile.is_empty() || profile.ends_with('.') { "**" } else { ".**" };
            } else {
                profile.push(self.plain(character));
            }
        }
        Pattern { syntax: self, profile }
    }

    /// A pattern that matches only this name.
    pub fn literal(self, name: &str) -> Pattern {
        Pattern { syntax: self, profile: name.chars().map(|it| self.plain(it)).collect() }
    }

    /// What is special only to a profile becomes a character that XML cannot hold.
    fn plain(self, character: char) -> char {
        match character {
            _ if character == self.delimiter => '.',
            '.' => '\u{1}',
            '*' => '\u{2}',
            '?' => '\u{3}',
            other => other,
        }
    }
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        generic::profile_matches(&self.profile, &self.syntax.literal(name).profile)
    }

    pub fn matches_all(&self) -> bool {
        self.profile == "**"
    }

    pub fn has_any_words(&self) -> bool {
        self.profile.contains("**")
    }

    /// Of two patterns that match one name, the one that is plain for longer has the lesser key.
    pub fn vagueness(&self) -> impl Ord + use<> {
        generic::vagueness(&self.profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_words_in_the_brokers_own_syntax() {
        let usual = Syntax { delimiter: '.', one_word: '*', any_words: '#' };
        let slashes = Syntax { delimiter: '/', one_word: '+', any_words: '#' };
        for (syntax, pattern, matched, unmatched) in [
            (usual, "news.#", &["news", "news.eu", "news.eu.sport"][..], &["newsy", "a.news"][..]),
            (usual, "news#", &["news", "news.eu"], &["newsy"]),
            (usual, "news.*", &["news.eu"], &["news", "news.", "news.eu.sport"]),
            (usual, "a?", &["a?"], &["ab"]),
            (slashes, "a/+", &["a/b", "a/b.c"], &["a.b", "a/b/c"]),
            (slashes, "a/*", &["a/*"], &["a/b"]),
        ] {
            assert!(matched.iter().all(|it| syntax.pattern(pattern).matches(it)), "{pattern}");
            assert!(!unmatched.iter().any(|it| syntax.pattern(pattern).matches(it)), "{pattern}");
        }
    }
}
