//! Who is asking, and whether it may be another site's page that asks in their name.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use highbar_broker::security::{
    Applicant, Caller, DEFAULT_CHANNEL, NAME_BYTES_MAX, PASSWORD_NEEDS_TLS, Security,
};

use super::request::Request;
use super::response::{Refusal, Status};

const BASIC: &str = "WWW-Authenticate: Basic realm=\"Highbar\", charset=\"UTF-8\"";
/// For Basic a browser would put its own dialogue in front of the console's form.
const BASIC_WITHOUT_DIALOGUE: &str = "WWW-Authenticate: Highbar-Basic realm=\"Highbar\"";

/// Judges a request as the AMQP server judges an `open`.
pub async fn admit(
    security: &Security,
    request: &Request,
    mut applicant: Applicant,
) -> Result<Caller, Refusal> {
    if is_from_another_site(request) {
        return Err(Refusal::new(Status::FORBIDDEN, "a page of another site made this request"));
    }
    // The rule may be newer than the connection, which the console keeps open for good. One that
    // only warns is not logged again for each request.
    if let Some((rule, false)) = security.address_block(applicant.address)
        && !security.admits_address(applicant.address)
    {
        return Err(Refusal::new(Status::FORBIDDEN, format_args!("blocked by {rule}")));
    }
    // No credentials would do better, and on a standby it may pass.
    if security.is_damaged() {
        return Err(Refusal::new(Status::UNAVAILABLE, "the security records cannot be read"));
    }
    let is_by_script = request.fetch_mode.as_deref().is_some_and(|mode| mode != "navigate");
    let challenge = match is_by_script || request.path.starts_with("/api/") {
        true => BASIC_WITHOUT_DIALOGUE,
        false => BASIC,
    };
    // A challenge would have a browser ask for a password, and send it in the clear.
    let takes_password = security.takes_password_from(&applicant);
    let unauthorized = |cause: &str| match takes_password {
        true => Refusal::new(Status::UNAUTHORIZED, cause).with_header(challenge),
        false => Refusal::new(Status::FORBIDDEN, cause),
    };
    if request.authorization.is_some() && !takes_password {
        return Err(unauthorized(PASSWORD_NEEDS_TLS));
    } else if request.authorization.is_some() && !security.has_users() {
        security.pass_over_password(&applicant);
    } else if let Some(header) = &request.authorization {
        let (user, password) = credentials(header)
            .ok_or_else(|| unauthorized("the Authorization header is not Basic USER:PASSWORD"))?;
        if !security.log_in(&user, &password, applicant.address).await {
            return Err(unauthorized("the user name or password is wrong"));
        }
        applicant.logged_in_as = Some(user.into());
    }
    let channel = request.parameter("channel").unwrap_or_else(|| DEFAULT_CHANNEL.into());
    let caller = match security.admit(&applicant, &channel) {
        Some(Ok(caller)) => caller,
        Some(Err(denial)) if applicant.logged_in_as.is_none() && security.has_users() => {
            return Err(unauthorized(&format!("{denial}")));
        }
        Some(Err(denial)) => return Err(Refusal::new(Status::FORBIDDEN, denial)),
        None => {
            let cause = "2540 MQRC_UNKNOWN_CHANNEL_NAME: no channel has that name";
            return Err(Refusal::new(Status::FORBIDDEN, cause));
        }
    };
    if security.rules().channel(&channel).is_some_and(|it| it.is_closed()) {
        let cause = "2537 MQRC_CHANNEL_NOT_AVAILABLE: the channel's MAXINST or MAXINSTC is 0";
        return Err(Refusal::new(Status::FORBIDDEN, cause));
    }
    // A page whose own name has been pointed at us counts as ours to the browser. It has no
    // password, and our certificate does not bear its name.
    let is_open = applicant.logged_in_as.is_none() && applicant.tls.is_none();
    if is_open && !request.host.as_deref().is_none_or(needs_no_dns) {
        let cause = |remedy| {
            format!(
                "name this host by its address or as localhost in the URL, or {remedy}: any site \
                 can point a name at this host, so a name needs a password or TLS"
            )
        };
        return Err(match security.has_users() {
            true => unauthorized(&cause("give a user's password")),
            false => Refusal::new(Status::MISDIRECTED, cause("DEFINE USER and sign in")),
        });
    }
    Ok(caller)
}

/// A browser sends `Sec-Fetch-Site` over TLS and to loopback, and otherwise `Origin` with all but
/// a plain GET. Other clients send neither. A link may be followed, as only its user sees the page.
fn is_from_another_site(request: &Request) -> bool {
    let Request { method, host, origin, fetch_site, fetch_mode, .. } = request;
    match (fetch_site.as_deref(), origin) {
        (Some("same-origin" | "none"), _) | (None, None) => false,
        (Some(_), _) => method != "GET" || fetch_mode.as_deref() != Some("navigate"),
        (None, Some(origin)) => {
            let hosts = origin.split_once("://").zip(host.as_deref());
            !hosts.is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
        }
    }
}

fn needs_no_dns(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<Ipv4Addr>().is_ok()
        || bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
}

/// A name that no user could have is blank, and fails as any wrong one does.
fn credentials(header: &str) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    let user = str::from_utf8(&pair[..colon]).ok().filter(|user| user.len() <= NAME_BYTES_MAX);
    Some((user.unwrap_or_default().into(), pair[colon + 1..].into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_or_localhost_is_beyond_a_name_server() {
        for host in ["localhost", "LocalHost:80", "127.0.0.1:8080", "192.0.2.7", "[::1]:1", "[::1]"]
        {
            assert!(needs_no_dns(host), "{host}");
        }
        for host in ["", "a.test:80", "127.0.0.1.a.test", "localhost.a.test", "localhost:80@a.test"]
        {
            assert!(!needs_no_dns(host), "{host}");
        }
    }

    #[test]
    fn a_password_may_hold_a_colon() {
        assert_eq!(credentials("basic YTpiOmM="), Some(("a".into(), b"b:c".into())));
        assert_eq!(["Bearer YTpi", "Basic YQ==", "Basic !"].map(credentials), [None, None, None]);
    }
}
