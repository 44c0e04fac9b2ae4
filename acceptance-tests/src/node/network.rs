//! Private networks, the links between them, and cuts in those links.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns, unshare};

use super::run;
use crate::process::tool;

/// A network namespace that owns `10.N.0.0/16` and reaches only the networks that it is linked with.
pub struct Network {
    number: u8,
    namespace: File,
}

impl Network {
    pub(super) fn of_node(number: u8, namespace: File) -> Self {
        Self { number, namespace }
    }

    /// A network outside every node, for a CLI or a client.
    pub fn outside() -> Result<Self> {
        let namespace = on_another_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .context("cannot create a network, which needs root")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let network = Self {
            number: 0,
            namespace,
        };
        network.run("ip", "link set lo up")?;
        network.run(
            "ip",
            &format!("address add {}/32 dev lo", network.address()),
        )?;
        Ok(network)
    }

    /// The address by which other networks know this one.
    pub fn address(&self) -> String {
        format!("10.{}.1.1", self.number)
    }

    /// Moves the calling thread, and whatever it starts from now on, into this network.
    pub fn enter(&self) -> Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).context("cannot enter the network")
    }

    /// Joins two networks directly.
    pub fn link(&self, other: &Self) -> Result<()> {
        let far = format!("/proc/{}/fd/{}", process::id(), other.namespace.as_raw_fd());
        self.run(
            "ip",
            &format!(
                "link add to{} type veth peer name to{} netns {far}",
                other.number, self.number
            ),
        )?;
        for (near, far) in [(self, other), (other, self)] {
            let (number, via, source) = (far.number, far.address(), near.address());
            near.run("ip", &format!("link set to{number} up"))?;
            near.run(
                "ip",
                &format!(
                    "route add 10.{number}.0.0/16 via {via} dev to{number} onlink src {source}"
                ),
            )?;
        }
        Ok(())
    }

    /// Drops every packet on the link. Each is dropped on arrival, so its sender gets no error.
    pub fn cut(&self, other: &Self) -> Result<()> {
        self.filter(other, "--insert")
    }

    /// Undoes one [`cut`](Self::cut).
    pub fn heal(&self, other: &Self) -> Result<()> {
        self.filter(other, "--delete")
    }

    /// Runs `body` while every packet to this TCP port of the network is dropped.
    pub fn without_port<T>(&self, port: u16, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let rule = format!("INPUT --protocol tcp --dport {port} --jump DROP");
        self.run("iptables", &format!("--wait --insert {rule}"))?;
        let outcome = body();
        self.run("iptables", &format!("--wait --delete {rule}"))?;
        outcome
    }

    fn filter(&self, other: &Self, action: &str) -> Result<()> {
        for (near, far) in [(self, other), (other, self)] {
            for chain in ["INPUT", "FORWARD"] {
                near.run(
                    "iptables",
                    &format!(
                        "--wait {action} {chain} --in-interface to{} --jump DROP",
                        far.number
                    ),
                )?;
            }
        }
        Ok(())
    }

    fn run(&self, program: &str, arguments: &str) -> Result<()> {
        on_another_thread(|| {
            self.enter()?;
            run(Command::new(tool(program)?).args(arguments.split(' ')), "").map(drop)
        })
    }
}

/// Leaves the caller's thread in the network where it is.
fn on_another_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a thread panicked"))?
}
