//! Which account of this machine is at the other end of a loopback connection.
//!
//! The other end is a socket in the same network namespace, and Linux knows who made it. A socket
//! that its program has closed has no inode and may show user 0, so it counts as nobody's.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;

use highbar_hal::Account;
use nix::unistd::{Group, User, getegid, geteuid, getgrouplist};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, getpeername, getsockname, netlink,
};

/// The members of this group are owners too, of a queue manager that runs in it. Any other group
/// may be one that every account has.
const SERVICE_GROUP: &str = "highbar";
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
const TCP_LISTEN: u8 = 10;

/// A socket's own address, and its peer's.
type Ends = (SocketAddr, SocketAddr);

pub fn account_of(connection: impl AsFd) -> Account {
    let Some(theirs) = far_ends(&connection) else { return Account::Unknown };
    // qemu-user passes on no sock_diag, and a kernel can be built without it.
    let user = ask_kernel(theirs).unwrap_or_else(|_| search_tables(theirs));
    // Had the connection been reset meanwhile, its addresses could be another program's by now.
    match user.filter(|_| getpeername(&connection).is_ok()) {
        None => Account::Unknown,
        Some(user) if user == 0 || user == geteuid().as_raw() || is_in_service_group(user) => {
            Account::Owner
        }
        Some(user) => Account::Other(user),
    }
}

/// `None` unless the peer is on loopback.
fn far_ends(connection: impl AsFd) -> Option<Ends> {
    let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let ours = canonical(getsockname(&connection).ok()?.try_into().ok()?);
    let theirs = canonical(getpeername(&connection).ok()??.try_into().ok()?);
    theirs.ip().is_loopback().then_some((theirs, ours))
}

/// One look-up in the kernel's hash table, by sock_diag(7).
fn ask_kernel((own, peer): Ends) -> io::Result<Option<u32>> {
    let family = if own.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let ports = [own.port().to_be_bytes(), peer.port().to_be_bytes()].concat();
    let [own_address, peer_address] = [own, peer].map(|end| match end.ip() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    });
    let (sequence_and_sender, every_state, any_interface, no_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    let request = [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &every_state,
        &ports,
        &own_address,
        &peer_address,
        &any_interface,
        &no_cookie,
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    // The kernel has answered by the time that the send returns: an nlmsghdr and an inet_diag_msg.
    let mut answer = [0; 88];
    let (length, _) = rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    if length < answer.len() || answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let words = answer.as_chunks::<4>().0;
    let (state, [user, inode]) = (answer[17], [words[20], words[21]].map(u32::from_ne_bytes));
    // With no such connection, it describes whatever listens on that port.
    Ok((state != TCP_LISTEN && inode != 0).then_some(user))
}

/// Takes time in proportion to the machine's sockets.
fn search_tables(ends: Ends) -> Option<u32> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    let mut rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    rows.find_map(|row| user_in_row(&row, ends))
}

fn user_in_row(row: &str, ends: Ends) -> Option<u32> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, own, peer, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
    // Addresses are in the kernel's byte order, which under qemu-user is not this program's.
    let is_it = [u32::to_le_bytes, u32::to_be_bytes]
        .into_iter()
        .any(|order| address_in(own, order).zip(address_in(peer, order)) == Some(ends));
    user.parse().ok().filter(|_| is_it && inode != "0")
}

fn address_in(field: &str, order: fn(u32) -> [u8; 4]) -> Option<SocketAddr> {
    let (digits, port) = field.split_once(':')?;
    let words = u128::from_str_radix(digits, 16).ok()?;
    let octets = [96, 64, 32, 0].map(|shift| order((words >> shift) as u32));
    let address = match digits.len() {
        8 => Ipv4Addr::from(octets[3]).into(),
        _ => Ipv6Addr::from(<[u8; 16]>::try_from(octets.as_flattened()).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

/// As the account database has it now.
fn is_in_service_group(user: u32) -> bool {
    let own = getegid();
    let groups = || {
        Group::from_name(SERVICE_GROUP).ok()?.filter(|service| service.gid == own)?;
        let user = User::from_uid(user.into()).ok()??;
        getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()
    };
    groups().is_some_and(|groups| groups.contains(&own))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_is_known_until_its_program_closes_the_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (served, _) = listener.accept().unwrap();
        let ends = far_ends(&served).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(account_of(&served), Account::Owner);
        assert_eq!(search_tables(ends), Some(geteuid().as_raw()));
        drop(client);
        assert_eq!((account_of(&served), search_tables(ends)), (Account::Unknown, None));
    }

    #[test]
    fn a_listener_on_the_port_is_not_taken_for_the_peer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ends = (listener.local_addr().unwrap(), "127.0.0.1:1".parse().unwrap());
        assert_eq!((ask_kernel(ends).unwrap_or(None), search_tables(ends)), (None, None));
    }

    #[test]
    fn a_row_is_read_in_either_byte_order_and_either_family() {
        let ends = ("127.0.0.1:40000".parse().unwrap(), "127.0.0.1:5672".parse().unwrap());
        for host in ["0100007F", "7F000001", "0000000000000000FFFF00000100007F"] {
            let row = |port| format!("7: {host}:{port} {host}:1628 01 0:0 00:0 0 1000 0 4711 1");
            assert_eq!(["9C40", "9C41"].map(|it| user_in_row(&row(it), ends)), [Some(1000), None]);
        }
    }
}
