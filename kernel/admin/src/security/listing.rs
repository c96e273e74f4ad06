//! Shows users, channels, authority records and channel rules: as a display, or as commands.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_broker::security::rules::{Channel, ChannelKind, Rules};
use highbar_broker::security::{Authority, Caller, ObjectType};
use highbar_broker::system::System;

use super::{Attribute, CHANNEL_ATTRIBUTES, channel, channel_rule, grant, is_number, object, user};
use crate::OBJECTS_PER_REPLY_MAX;
use crate::lexer::quote;
use crate::objects::not_found;
use crate::query::{Filter, Pattern, Sort};
use crate::reply::{Message, Object, Reply, View, id};

#[derive(Debug, PartialEq)]
pub struct Listing {
    pub view: View,
    /// Of the first keyword.
    pub pattern: Pattern,
    /// Keywords with the values that they must have.
    pub conditions: Vec<(&'static str, String)>,
    pub filter: Option<Filter>,
    /// What to show beside the first two keywords; if none, everything.
    pub keywords: Vec<String>,
    /// How many matches earlier pages have shown.
    pub shown: usize,
    /// The command with no AFTER.
    pub stem: String,
}

pub fn keywords_of(view: View) -> impl Iterator<Item = (&'static str, Sort)> {
    let keywords = match view {
        View::User => "USER DESCR GROUPS HASPWD ROUNDS",
        View::Channel => "CHANNEL CHLTYPE",
        View::Authority => "PROFILE ENTITY ENTTYPE OBJTYPE AUTHLIST",
        _ => {
            "CHLAUTH TYPE SSLPEER CLNTUSER USERLIST ADDRLIST ADDRESS USERSRC MCAUSER CHCKCLNT WARN \
             DESCR"
        }
    };
    let more = CHANNEL_ATTRIBUTES.iter().filter(move |_| view == View::Channel).map(|it| it.0);
    let keywords = keywords.split(' ').chain(more);
    keywords.map(|it| (it, if is_number(it) { Sort::Number } else { Sort::Text }))
}

pub fn display(system: &System, caller: &Caller, listing: &Listing) -> Reply {
    let (security, mut reply) = (&system.security, Reply::default());
    let rules = security.rules();
    let mut channels = rules.channels.clone();
    for kind in ChannelKind::ALL {
        channels.entry(kind.defaults().into()).or_insert_with(|| Channel::new(kind));
    }
    channels.retain(|name, _| {
        security.authority(caller, ObjectType::Channel, name).contains(Authority::DSP)
    });
    let all: &mut dyn Iterator<Item = Vec<Attribute>> = match listing.view {
        View::User => &mut rules.users.iter().map(user::attributes),
        View::Channel => &mut channels.iter().map(channel::attributes),
        View::Authority => &mut rules.grants.iter().map(grant::attributes),
        _ => &mut rules.channel_rules.iter().map(channel_rule::attributes),
    };
    let mut matches = all.map(object).filter(|it| listing.wants(it)).skip(listing.shown);
    reply.objects.extend(matches.by_ref().take(OBJECTS_PER_REPLY_MAX).map(|it| listing.cut(it)));
    let shown = listing.shown.saturating_add(OBJECTS_PER_REPLY_MAX);
    reply.next = matches.next().map(|_| format!("{} AFTER({shown})", listing.stem));
    if reply.objects.is_empty() && listing.shown == 0 {
        if !listing.pattern.is_generic && listing.filter.is_none() {
            return not_found(&listing.pattern.stem);
        }
        reply.messages.push(Message::new(id::NO_MATCH, "Nothing matches."));
    }
    Reply { view: Some(listing.view), ..reply }
}

impl Listing {
    fn wants(&self, object: &Object) -> bool {
        let has = |(keyword, value): &(&str, String)| {
            object.get(keyword).is_some_and(|datum| datum.to_string() == *value)
        };
        self.pattern.matches(&object.0[0].1.to_string())
            && self.conditions.iter().all(has)
            && self.filter.as_ref().is_none_or(|filter| filter.passes(object))
    }

    fn cut(&self, Object(fields): Object) -> Object {
        let is_asked = |keyword| self.keywords.is_empty() || self.keywords.contains(keyword);
        let fields = fields.iter().enumerate().filter(|(index, it)| *index < 2 || is_asked(&it.0));
        Object(fields.map(|(_, field)| field.clone()).collect())
    }
}

/// Users are only comments: without their passwords, the commands would lock them out.
pub fn dump(rules: &Rules) -> Vec<String> {
    let spelt = |attributes: &[Attribute]| {
        let attribute = |(keyword, values): &Attribute| {
            let values: Vec<_> = values.iter().map(|value| quote(value)).collect();
            format!("{keyword}({})", if values.is_empty() { quote("") } else { values.join(",") })
        };
        attributes.iter().map(attribute).collect::<Vec<_>>().join(" ")
    };
    let users = rules.users.iter().map(user::attributes);
    let users = users.map(|it| format!("* DEFINE {} REPLACE", spelt(&it[..3])));
    let channels = rules.channels.iter().map(channel::attributes);
    let channels = channels.map(|it| format!("DEFINE {} REPLACE", spelt(&it)));
    let grants = rules.grants.iter().map(|(grant, bits)| {
        let ((kind, name), held) =
            (grant.holder.keyword_and_name(), Authority::from_bits_truncate(*bits));
        format!(
            "SET AUTHREC PROFILE({}) OBJTYPE({}) {kind}({}) AUTHADD({held})",
            quote(grant::profile(grant)),
            grant.object_type.keyword(),
            quote(name),
        )
    });
    let channel_rules = rules.channel_rules.iter().map(channel_rule::attributes);
    let channel_rules = channel_rules.map(|it| format!("SET {} ACTION(REPLACE)", spelt(&it)));
    users.chain(channels).chain(grants).chain(channel_rules).collect()
}
