//! Decides whether a client may connect, and whose authority it then has.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::net::SocketAddr;

use highbar_hal::TlsFacts;
use highbar_queues::Kind;

use super::address::AddressPattern;
use super::rules::{Channel, ChannelKind, ClientCheck, Rule, RuleKey, RuleType, Rules, UserSource};
use super::subject::{self, SubjectPattern};
use super::{
    Applicant, Authority, CHLAUTH, Caller, DEFAULT_CHANNEL, Denial, NAME_BYTES_MAX, ObjectType,
    Security, generic,
};

/// In a USERLIST, it stands for every administrator.
pub const ANY_ADMINISTRATOR: &str = "*MQADMIN";
/// The values of SSLCIPH, and whether each needs TLS 1.3.
pub const CIPHERS: [(&str, bool); 4] = [
    ("ANY", false),
    ("ANY_TLS12_OR_HIGHER", false),
    ("ANY_TLS13", true),
    ("ANY_TLS13_OR_HIGHER", true),
];

/// What the rules make of a client.
pub struct Admission {
    pub caller: Caller,
    /// Rules with WARN(YES) that would have refused it.
    pub warnings: Vec<Rejection>,
}

/// Why the rules keep a client out.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the security records are damaged; see the console")]
    Damaged,
    #[error("blocked by {0}")]
    Blocked(RuleKey),
    #[error("the channel needs TLS, with SSLCIPH({0})")]
    NoTls(String),
    #[error("the channel needs a client certificate: SSLCAUTH(REQUIRED)")]
    NoCertificate,
    #[error("the channel needs a client certificate that matches its SSLPEER")]
    WrongCertificate,
    /// With the advice that suits this client.
    #[error("{0}")]
    NoProof(String),
}

impl Security {
    /// Before anything is read from the client. A refusal is logged.
    pub fn admits_address(&self, address: SocketAddr) -> bool {
        let Some((key, warns)) = self.address_block(address) else { return true };
        let deed = if warns { "would be" } else { "was" };
        self.log(id!("SECU0002W"), format_args!("client {address} {deed} refused by {key}"));
        warns
    }

    /// The BLOCKADDR rule that lists the address, and whether it only warns.
    pub fn address_block(&self, address: SocketAddr) -> Option<(RuleKey, bool)> {
        let rules = self.rules();
        let is_listed =
            |it: &String| AddressPattern::parse(it).is_some_and(|it| it.matches(address.ip()));
        let blocking = self.rules_in_force(&rules).find(|(key, rule)| {
            key.kind == RuleType::BlockAddress && rule.blocked.iter().any(is_listed)
        });
        blocking.map(|(key, rule)| (key.clone(), rule.warns))
    }

    /// A certificate that is turned down is a failed login, so it is logged or counted as one is.
    pub fn log_failed_handshake(&self, address: SocketAddr, cause: &str) {
        self.log(id!("SECU0005W"), format_args!("client {address} was disconnected: {cause}"));
    }

    /// Whether the client's certificate could let it in by itself.
    pub fn knows_certificate(&self, applicant: &Applicant) -> bool {
        let Some(subject) = applicant.subject() else { return false };
        let rules = self.rules();
        let maps = |key: &RuleKey| key.kind == RuleType::SubjectMap && key.maps(applicant, None);
        self.trusts(applicant)
            || subject::common_name(subject).is_some_and(|name| rules.users.contains_key(name))
            || self.rules_in_force(&rules).any(|(key, _)| maps(key))
    }

    /// `None` if there is no such channel. A refusal is logged.
    pub fn admit(&self, applicant: &Applicant, channel: &str) -> Option<Result<Caller, Denial>> {
        let (address, name) = (applicant.address, applicant.logged_in_as.as_deref());
        let shown = &channel[..channel.floor_char_boundary(NAME_BYTES_MAX)];
        let log = |deed: &str, cause: &dyn Display| {
            let who = name.map(|name| format!(" (user {name})")).unwrap_or_default();
            let text = format_args!("client {address}{who} {deed} refused on {shown}: {cause}");
            self.log(id!("SECU0002W"), text);
        };
        Some(match self.judge(applicant, channel)? {
            Ok(Admission { caller, warnings }) => {
                warnings.iter().for_each(|rule| log("would be", rule));
                let connect = self.check(&caller, ObjectType::QueueManager, "", Authority::CONNECT);
                connect.map(|()| caller)
            }
            Err(cause) => {
                log("was", &cause);
                Err(Denial(cause.to_string()))
            }
        })
    }

    /// As [`Self::admit`], but it logs nothing, and looks neither for CONNECT authority nor at
    /// BLOCKADDR.
    pub fn judge(&self, applicant: &Applicant, name: &str) -> Option<Result<Admission, Rejection>> {
        if self.is_damaged() {
            return Some(Err(Rejection::Damaged));
        }
        let rules = self.rules();
        // Until it is altered, SYSTEM.DEF.SVRCONN would be a way round the default channel's rules.
        let is_open = name == DEFAULT_CHANNEL || rules.channels.contains_key(name);
        let channel = rules.channel(name).filter(|it| is_open && it.kind != ChannelKind::Sender)?;
        Some(
            check_tls(&channel, applicant)
                .and_then(|()| self.map(&rules, applicant, name, channel)),
        )
    }

    fn map(
        &self,
        rules: &Rules,
        applicant: &Applicant,
        name: &str,
        channel: Channel,
    ) -> Result<Admission, Rejection> {
        let certified = applicant.subject().and_then(subject::common_name);
        let certified = certified.filter(|name| rules.users.contains_key(*name));
        let client_user = applicant.logged_in_as.as_deref().or(certified);
        let mut warnings = Vec::new();
        let mut refuse = |key: &RuleKey, rule: &Rule| {
            warnings.push(Rejection::Blocked(key.clone()));
            if rule.warns { Ok(()) } else { Err(Rejection::Blocked(key.clone())) }
        };
        let of_channel = self.rules_in_force(rules);
        let of_channel = of_channel.filter(|(key, _)| generic::matches(&key.channel, name));
        let mut maps: Vec<_> =
            of_channel.clone().filter(|(key, _)| key.maps(applicant, client_user)).collect();
        maps.sort_by_cached_key(|(key, _)| key.vagueness());
        let mut mapping = None;
        for (key, rule) in maps {
            if rule.source != UserSource::NoAccess {
                mapping = Some((key.kind, rule));
                break;
            }
            refuse(key, rule)?;
        }

        // Any client may name any channel, so its MCAUSER is only for one that is no user.
        let user = match mapping {
            Some((_, Rule { source: UserSource::Map(user), .. })) => Some(user.as_str()),
            _ => client_user.or(Some(channel.agent_user.as_str()).filter(|user| !user.is_empty())),
        };
        let is_administrator = user.is_none_or(|user| rules.is_administrator(user));
        let has_proof = client_user.is_some() || matches!(mapping, Some((RuleType::SubjectMap, _)));
        let (needs_password, needs_proof) = match mapping.map(|(_, rule)| rule.check) {
            Some(ClientCheck::Required) => (true, true),
            Some(ClientCheck::RequiredOfAdministrators) => (is_administrator, true),
            Some(ClientCheck::Optional) => (false, is_administrator),
            Some(ClientCheck::AsQueueManager) | None => (false, true),
        };
        if needs_password && applicant.logged_in_as.is_none() {
            let cause = "a user name and password are required";
            return Err(Rejection::NoProof(self.with_password_advice(cause, applicant)));
        }
        if (user.is_none() || (needs_proof && !has_proof)) && !self.trusts(applicant) {
            return Err(Rejection::NoProof(self.want_of_proof(applicant)));
        }

        let blocks = of_channel.filter(|(key, _)| key.kind == RuleType::BlockUser);
        let is_listed = |listed: &String| {
            Some(listed.as_str()) == user || (listed == ANY_ADMINISTRATOR && is_administrator)
        };
        if let Some((key, rule)) = blocks.min_by_key(|(key, _)| generic::vagueness(&key.channel))
            && rule.blocked.iter().any(is_listed)
        {
            refuse(key, rule)?;
        }
        let caller = Caller {
            user: user.unwrap_or("anonymous").into(),
            channel: name.into(),
            address: Some(applicant.address),
            is_trusted: user.is_none(),
        };
        Ok(Admission { caller, warnings })
    }

    fn rules_in_force<'a>(
        &self,
        rules: &'a Rules,
    ) -> impl Iterator<Item = (&'a RuleKey, &'a Rule)> + Clone + use<'a> {
        let are_enabled = !rules.channel_rules.is_empty() && self.has_rules_enabled();
        rules.channel_rules.iter().filter(move |_| are_enabled)
    }

    pub fn has_rules_enabled(&self) -> bool {
        let own = self.0.qmgr.definition(Kind::QueueManager, "");
        own.is_none_or(|it| it.number(CHLAUTH) != Some(0))
    }
}

fn check_tls(channel: &Channel, applicant: &Applicant) -> Result<(), Rejection> {
    if let Some((_, needs_1_3)) = CIPHERS.iter().find(|(name, _)| *name == channel.cipher) {
        if !applicant.tls.as_ref().is_some_and(|tls| tls.is_version_1_3 || !needs_1_3) {
            return Err(Rejection::NoTls(channel.cipher.clone()));
        }
        if channel.needs_certificate && applicant.subject().is_none() {
            return Err(Rejection::NoCertificate);
        }
    }
    if !channel.subject.is_empty() && !subject_matches(&channel.subject, applicant) {
        return Err(Rejection::WrongCertificate);
    }
    Ok(())
}

/// Whether a server is the one that a sender channel asks for.
pub fn check_partner(channel: &Channel, tls: Option<&TlsFacts>) -> Result<(), String> {
    let needs_1_3 = CIPHERS.contains(&(channel.cipher.as_str(), true));
    if needs_1_3 && !tls.is_some_and(|tls| tls.is_version_1_3) {
        return Err(format!("it does not offer SSLCIPH({})", channel.cipher));
    }
    match (SubjectPattern::parse(&channel.subject), tls.and_then(|tls| tls.subject.as_deref())) {
        _ if channel.subject.is_empty() => Ok(()),
        (Some(pattern), Some(own)) if pattern.matches(own) => Ok(()),
        (_, Some(own)) => {
            Err(format!("its certificate, {}, does not match SSLPEER", subject::spelt(own)))
        }
        (_, None) => Err("the channel has SSLPEER, which needs SSLCIPH".into()),
    }
}

fn subject_matches(pattern: &str, applicant: &Applicant) -> bool {
    SubjectPattern::parse(pattern).zip(applicant.subject()).is_some_and(|(it, own)| it.matches(own))
}

impl RuleKey {
    fn maps(&self, applicant: &Applicant, client_user: Option<&str>) -> bool {
        let is_client = match self.kind {
            RuleType::SubjectMap => subject_matches(&self.client, applicant),
            RuleType::UserMap => client_user == Some(&self.client),
            RuleType::AddressMap => true,
            RuleType::BlockUser | RuleType::BlockAddress => false,
        };
        is_client && self.address().is_some_and(|it| it.matches(applicant.address.ip()))
    }

    fn address(&self) -> Option<AddressPattern> {
        AddressPattern::parse(if self.address.is_empty() { "*" } else { &self.address })
    }

    fn vagueness(&self) -> impl Ord + use<> {
        let subject = SubjectPattern::parse(&self.client).map(|it| it.vagueness());
        let address = self.address().map(|it| it.vagueness());
        (generic::vagueness(&self.channel), self.kind, subject, address)
    }
}

impl RuleType {
    pub const ALL: [Self; 5] =
        [Self::SubjectMap, Self::UserMap, Self::AddressMap, Self::BlockUser, Self::BlockAddress];

    pub fn blocks(self) -> bool {
        matches!(self, Self::BlockUser | Self::BlockAddress)
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::SubjectMap => "SSLPEERMAP",
            Self::UserMap => "USERMAP",
            Self::AddressMap => "ADDRESSMAP",
            Self::BlockUser => "BLOCKUSER",
            Self::BlockAddress => "BLOCKADDR",
        }
    }
}

impl Display for RuleKey {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(out, "CHLAUTH({}) TYPE({})", self.channel, self.kind.keyword())
    }
}
