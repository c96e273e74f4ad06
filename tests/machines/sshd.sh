# shellcheck shell=bash
# Gets the OpenSSH server for the test of emu/linuxone. Source it from bash, after emu/setup.sh.

# Sets HIGHBAR_SSHD. The package is only unpacked: installing it would start a server on port 22.
ensure_sshd() {
    ensure_packages openssh-client libnss-wrapper libwrap0
    # Run by root, it insists on this empty folder.
    [ "$(id -u)" != 0 ] || mkdir -p /run/sshd
    local unpacked=$HIGHBAR_CACHE/openssh-server
    export HIGHBAR_SSHD=/usr/sbin/sshd
    [ ! -x "$HIGHBAR_SSHD" ] || return 0
    HIGHBAR_SSHD=$unpacked/usr/sbin/sshd
    [ ! -x "$HIGHBAR_SSHD" ] || return 0
    say "unpacking Debian's openssh-server in $unpacked"
    need_apt openssh-server
    rm -rf "$unpacked" && mkdir -p "$unpacked"
    (cd "$unpacked" && download apt-get -qq download openssh-server && dpkg-deb -x ./*.deb .)
}
