//! A DNS client, and the server that plays the internet.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use hickory_proto::op::{Message, OpCode, Query, ResponseCode};
use hickory_proto::rr::{self, Name};

use crate::{Task, lock};

/// What a query asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordType {
    /// IPv4 addresses.
    A,
    /// IPv6 addresses.
    Aaaa,
    /// The names of an address.
    Ptr,
}

/// What a name server said.
#[derive(Clone, Debug, PartialEq)]
pub struct DnsAnswer {
    /// `NOERROR`, `NXDOMAIN`, `SERVFAIL` and so on.
    pub code: String,
    /// Those of the type that was asked for, sorted. Names have no final dot.
    pub records: Vec<String>,
}

fn without_final_dot(name: impl ToString) -> String {
    name.to_string().trim_end_matches('.').to_owned()
}

/// Asks once.
pub fn ask(
    server: SocketAddr,
    name: &str,
    record_type: RecordType,
    timeout: Duration,
) -> Result<DnsAnswer> {
    let (mut asked, record_type) = match record_type {
        RecordType::A => (Name::from_ascii(name)?, rr::RecordType::A),
        RecordType::Aaaa => (Name::from_ascii(name)?, rr::RecordType::AAAA),
        RecordType::Ptr => (Name::from(name.parse::<IpAddr>()?), rr::RecordType::PTR),
    };
    asked.set_fqdn(true);
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(asked, record_type));
    let (socket, mut packet) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 4096]);
    socket.set_read_timeout(Some(timeout))?;
    socket.connect(server)?;
    socket.send(&query.to_vec()?)?;
    let length = socket
        .recv(&mut packet)
        .with_context(|| format!("no answer about {name} within {timeout:?}"))?;
    let reply = Message::from_vec(&packet[..length])?;
    let records = reply
        .answers
        .iter()
        .filter(|record| record.record_type() == record_type);
    let mut records: Vec<_> = records
        .map(|record| without_final_dot(&record.data))
        .collect();
    records.sort();
    let code = format!("{:?}", reply.metadata.response_code).to_uppercase();
    Ok(DnsAnswer { code, records })
}

/// Answers NXDOMAIN to everything, and notes what it was asked.
pub struct Upstream {
    pub address: SocketAddr,
    names: Arc<Mutex<Vec<String>>>,
    _task: Task,
}

impl Upstream {
    pub fn start(address: Ipv4Addr) -> Result<Self> {
        let socket = UdpSocket::bind((address, 0))?;
        socket.set_nonblocking(true)?;
        let (address, names) = (socket.local_addr()?, Arc::<Mutex<Vec<String>>>::default());
        let noted = names.clone();
        let task = Task::spawn(async move {
            let Ok(socket) = tokio::net::UdpSocket::from_std(socket) else {
                return;
            };
            let mut packet = [0; 4096];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let Ok(query) = Message::from_vec(&packet[..length]) else {
                    continue;
                };
                lock(&noted).extend(
                    query
                        .queries
                        .iter()
                        .map(|question| without_final_dot(&question.name)),
                );
                let mut reply =
                    Message::error_msg(query.metadata.id, OpCode::Query, ResponseCode::NXDomain);
                reply.metadata.recursion_available = true;
                reply.add_queries(query.queries);
                if let Ok(reply) = reply.to_vec() {
                    let _ = socket.send_to(&reply, client).await;
                }
            }
        });
        Ok(Self {
            address,
            names,
            _task: task,
        })
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.names).clone()
    }
}
