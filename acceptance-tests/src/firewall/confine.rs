//! Turns the firewall's `haproxy.conf` into one that runs here without root and stays on loopback.
//!
//! Each line becomes exactly one line, so that the line numbers in HAProxy's alerts hold for the original.

use std::net::IpAddr;

use super::haproxy_routing::SSL_DIR;
use super::network::{Network, real_port};

/// They need root, FreeBSD's paths or a newer HAProxy than Debian's, and none bears on traffic.
const DROPPED: [&str; 7] = [
    "uid",
    "gid",
    "chroot",
    "log",
    "limited-quic",
    "lua-prepend-path",
    "tune.ssl.default-dh-param",
];

/// Keywords and options that name another address or a program. Only pass-through text can hold them.
const REFUSED_KEYWORDS: [&str; 12] = [
    "dispatch",
    "server-template",
    "source",
    "transparent",
    "resolvers",
    "peers",
    "mailers",
    "ring",
    "log-forward",
    "program",
    "external-check",
    "filter",
];
const REFUSED_OPTIONS: [&str; 6] = [
    "addr",
    "agent-addr",
    "socks4",
    "source",
    "resolvers",
    "transparent",
];

pub struct Confined {
    pub text: String,
    /// The ports of its binds, as the firewall has them.
    pub ports: Vec<u16>,
    /// Whether it binds an address that the firewall lacks.
    pub foreign_bind: bool,
}

/// `socket` is the file for its statistics.
pub fn confine(config: &str, network: &Network, socket: &str) -> Confined {
    let mut confined = Confined {
        text: String::new(),
        ports: Vec::new(),
        foreign_bind: false,
    };
    for line in config.lines() {
        let words: Vec<_> = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'))
            .collect();
        let line = match words[..] {
            [] => String::new(),
            [keyword, ..] if DROPPED.contains(&keyword) || keyword.starts_with("tune.lua.") => {
                String::new()
            }
            _ if reaches_out(&words) => refuse(line),
            // Without a limit HAProxy sizes its tables by the limit on open files.
            ["daemon"] => "maxconn 1000".to_owned(),
            // Otherwise every start loads the system's authorities.
            ["httpclient.resolvers.prefer", _] => "httpclient.ssl.verify none".to_owned(),
            // The older name of the type, which is all that Debian's HAProxy knows.
            ["stick-table", "type", "ipv4", ..] => line.replacen("ipv4", "ip", 1),
            ["stats", "socket", ..] => format!("stats socket unix@{socket}"),
            ["bind", address, ref options @ ..] => match confined.bind(address, network) {
                // Debian's HAProxy offers no protocol unless told to, and lacks the word for that.
                Some(address) => format!(
                    "bind {address} {}",
                    options
                        .join(" ")
                        .replace(SSL_DIR, "ssl/")
                        .replace("no-alpn", "")
                ),
                None => refuse(line),
            },
            ["server", name, address, ref options @ ..] => {
                format!("server {name} {}", server(address, options, network))
            }
            _ => line.to_owned(),
        };
        confined.text.extend([&line, "\n"]);
    }
    confined
}

/// An unknown keyword, so that the configuration test fails and says why.
fn refuse(line: &str) -> String {
    format!("stand-in-cannot-confine-{}", line.trim_start())
}

fn reaches_out(words: &[&str]) -> bool {
    let options = match words {
        ["server", _, options @ ..]
        | ["default-server" | "option", options @ ..]
        | [_, "connect", options @ ..] => options,
        _ => &[],
    };
    words.first().is_some_and(|keyword| {
        REFUSED_KEYWORDS.contains(keyword) || keyword.starts_with("lua-load")
    }) || options
        .iter()
        .any(|option| REFUSED_OPTIONS.contains(option))
        || words
            .iter()
            .any(|word| word.starts_with("set-dst") || word.starts_with("do-resolve"))
}

impl Confined {
    fn bind(&mut self, address: &str, network: &Network) -> Option<String> {
        let (host, ports) = address.rsplit_once(':')?;
        let own = IpAddr::V4(network.address(1));
        let mut ip = if host == "*" {
            own
        } else {
            network.own(network.resolve(host)?)
        };
        if !ip.is_loopback() {
            self.foreign_bind |=
                !ip.is_unspecified() && !network.interfaces.addresses().any(|up| up == ip);
            ip = own;
        }
        self.ports.extend(ports.parse::<u16>());
        Some(format!(
            "{ip}:{}",
            ports.split('-').map(remap).collect::<Vec<_>>().join("-")
        ))
    }
}

fn server(address: &str, options: &[&str], network: &Network) -> String {
    let (host, port) = address
        .rsplit_once(':')
        .map_or((address, String::new()), |(host, port)| {
            (host, format!(":{}", remap(port)))
        });
    let before = [""].iter().chain(options);
    let option = |(option, before): (&&str, &&str)| match (*before, *option) {
        ("port", port) => remap(port),
        ("ca-file", _) => "authorities.pem".to_owned(),
        _ => (*option).to_owned(),
    };
    let options = options
        .iter()
        .zip(before)
        .map(option)
        .collect::<Vec<_>>()
        .join(" ");
    match network.resolve(host) {
        Some(ip) if ip.is_loopback() => format!("{ip}{port} {options}"),
        // No such file exists, so every connection fails and no packet is sent.
        Some(_) => format!("unix@nowhere {options}"),
        // `last` reads only a state file, so the name fails without reaching a resolver.
        None => format!(
            "{}{port} {options} init-addr last",
            host.replace([':', '@', '/'], "-")
        ),
    }
}

/// What is no port is left for HAProxy to refuse.
fn remap(port: &str) -> String {
    port.parse()
        .map_or_else(|_| port.to_owned(), |port| real_port(port).to_string())
}
