//! The part of `Firewall::dhcp` that runs inside the namespace: starts dnsmasq, sends it one packet and prints the reply.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, UdpSocket};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [packet, program, args @ ..] = &args[..] else {
        bail!("usage: dhcp-probe HEX DNSMASQ [ARGUMENT...]")
    };
    let devices = std::fs::read_to_string("/proc/self/net/dev")?;
    ensure!(
        devices.contains("vtnet0:") && !devices.contains(" lo:"),
        "this runs only in the namespace of a test"
    );
    let packet = hex::decode(packet)?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68))?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;

    let mut server = Command::new(program)
        .args(args)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(server.stderr.take().context("no log")?);
    let mut said = String::new();
    while !said.contains("started, version") {
        ensure!(
            log.read_line(&mut said)? > 0,
            "dnsmasq did not start: {said}"
        );
    }
    let mut reply = [0; 1500];
    socket.send_to(&packet, (Ipv4Addr::new(192, 168, 1, 1), 67))?;
    println!(
        "{}",
        hex::encode(
            socket
                .recv(&mut reply)
                .map_or(&[][..], |length| &reply[..length])
        )
    );
    server.kill()?;
    server.wait()?;
    Ok(())
}
