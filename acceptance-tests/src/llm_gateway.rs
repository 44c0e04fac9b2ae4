//! Runs what a `harmony_llm_gateway` has put on a cluster without a kubelet: the real HAProxy, as a local process.
//!
//! The gateway and each model's pods get loopback addresses of their own, and dnsmasq answers for the headless Services.
//! The configuration is the rendered one, but for the addresses that it listens on, its DNS server and its folder.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::kubectl::{Kubectl, kind, name_of};
use crate::openai::Client;
use crate::process::{Daemon, Scratch, built};
use crate::{eventually, items, random_hex, text};

const API_PORT: u16 = 8000;
const METRICS_PORT: u16 = 9100;
const DNS_PORT: u16 = 5353;

/// A pod of a model: `fake-vllm`, with the arguments and the key of the model's Deployment.
pub struct ModelPod {
    /// Its address, which is the `system_fingerprint` of its answers.
    pub address: Ipv4Addr,
    /// The names under which DNS lists it.
    dns_names: Vec<String>,
    process: Daemon,
}

/// The pod network: a random range of loopback addresses, with its DNS server.
pub struct PodNetwork<'a> {
    kubectl: &'a Kubectl,
    prefix: [u8; 2],
    hosts: u8,
    pods: Vec<ModelPod>,
    dns: Daemon,
    scratch: Scratch,
}

/// A pod of a gateway.
pub struct GatewayPod {
    /// Its address.
    pub address: Ipv4Addr,
    /// HAProxy.
    pub process: Daemon,
    scratch: Scratch,
}

fn await_port(process: &mut Daemon, address: Ipv4Addr) -> Result<()> {
    eventually("an open port", || {
        process.check()?;
        Ok(TcpStream::connect((address, API_PORT)).ok().map(drop))
    })
}

/// The variables that a container reads from Secrets. One that is missing is left out.
fn secret_variables(
    kubectl: &Kubectl,
    namespace: &str,
    container: &Value,
) -> Vec<(String, String)> {
    let read = |variable: &Value| {
        let source = variable.pointer("/valueFrom/secretKeyRef")?;
        let value = kubectl.secret(namespace, text(&source["name"]), text(&source["key"]));
        Some((text(&variable["name"]).to_owned(), value.ok()?))
    };
    items(&container["env"]).filter_map(read).collect()
}

fn borrowed(variables: &[(String, String)]) -> Vec<(&str, &str)> {
    variables
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect()
}

impl<'a> PodNetwork<'a> {
    /// For the objects that `kubectl` reads.
    pub fn new(kubectl: &'a Kubectl) -> Result<Self> {
        let (scratch, random) = (Scratch::new()?, hex::decode(random_hex(2)?)?);
        let prefix = [random[0].max(1), random[1]];
        let hosts = scratch.path().join("hosts");
        fs::write(&hosts, "")?;
        let arguments = [
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces --local=/local/".to_owned(),
            format!("--listen-address=127.{}.{}.1 --port={DNS_PORT}", prefix[0], prefix[1]),
        ];
        let mut arguments: Vec<_> = arguments
            .iter()
            .flat_map(|it| it.split(' '))
            .map(String::from)
            .collect();
        arguments.push(format!("--addn-hosts={}", hosts.display()));
        let mut dns = Daemon::start("dnsmasq", scratch.path(), &arguments)?;
        eventually("dnsmasq", || {
            dns.check()?;
            Ok(TcpStream::connect((Ipv4Addr::new(127, prefix[0], prefix[1], 1), DNS_PORT)).ok())
        })?;
        Ok(Self {
            kubectl,
            prefix,
            hosts: 1,
            pods: Vec::new(),
            dns,
            scratch,
        })
    }

    fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.prefix[0], self.prefix[1], host)
    }

    fn next_address(&mut self) -> Ipv4Addr {
        self.hosts += 1;
        self.address(self.hosts)
    }

    fn publish(&self) -> Result<()> {
        let line = |pod: &ModelPod| format!("{} {}\n", pod.address, pod.dns_names.join(" "));
        let listed = self.pods.iter().filter(|pod| !pod.dns_names.is_empty());
        fs::write(
            self.scratch.path().join("hosts"),
            listed.map(line).collect::<String>(),
        )?;
        self.dns.signal(Signal::SIGHUP)
    }

    /// Starts a pod of a model, and lists it under each headless Service that selects it.
    pub fn start_model(&mut self, namespace: &str, name: &str) -> Result<Ipv4Addr> {
        let template = &self.kubectl.get(kind::DEPLOYMENT, namespace, name)?["spec"]["template"];
        let (container, address) = (&template["spec"]["containers"][0], self.next_address());
        let mut arguments: Vec<_> = items(&container["args"])
            .map(|it| text(it).replace("$$", "$"))
            .collect();
        arguments.push(format!("--host={address}"));
        let variables = secret_variables(self.kubectl, namespace, container);
        let mut process = Daemon::start_program(
            &built("fake-vllm")?,
            self.scratch.path(),
            &arguments,
            &borrowed(&variables),
        )?;
        await_port(&mut process, address)?;

        let selects = |service: &&Value| {
            let mut selector = service["spec"]["selector"]
                .as_object()
                .into_iter()
                .flatten();
            service["spec"]["clusterIP"] == "None"
                && selector.all(|(key, value)| template["metadata"]["labels"][key] == *value)
        };
        let services = self.kubectl.list(kind::SERVICE, namespace)?;
        let dns_name = |service| format!("{}.{namespace}.svc.cluster.local", name_of(service));
        let dns_names = services.iter().filter(selects).map(dns_name).collect();
        self.pods.push(ModelPod {
            address,
            dns_names,
            process,
        });
        self.publish().map(|()| address)
    }

    fn pod(&mut self, address: Ipv4Addr) -> Result<&mut ModelPod> {
        self.pods
            .iter_mut()
            .find(|pod| pod.address == address)
            .context("no such pod")
    }

    /// Takes a pod out of DNS, as its deletion does. It goes on running.
    pub fn unlist(&mut self, address: Ipv4Addr) -> Result<()> {
        self.pod(address)?.dns_names.clear();
        self.publish()
    }

    /// Sends a pod a signal. DNS goes on listing it.
    pub fn signal(&mut self, address: Ipv4Addr, signal: Signal) -> Result<()> {
        self.pod(address)?.process.signal(signal)
    }

    /// Starts a pod of a gateway, from its Deployment as that is now.
    pub fn start_gateway(&mut self, namespace: &str, name: &str) -> Result<GatewayPod> {
        let pod = &self.kubectl.get(kind::DEPLOYMENT, namespace, name)?["spec"]["template"]["spec"];
        let (container, address, scratch) =
            (&pod["containers"][0], self.next_address(), Scratch::new()?);
        let local = |content: &str| {
            content
                .replace(
                    text(&container["volumeMounts"][0]["mountPath"]),
                    &scratch.path().to_string_lossy(),
                )
                .replace("bind 0.0.0.0:", &format!("bind {address}:"))
                .replace(
                    "parse-resolv-conf",
                    &format!("nameserver test {}:{DNS_PORT}", self.address(1)),
                )
        };
        let files = self.kubectl.get(
            kind::CONFIG_MAP,
            namespace,
            text(&pod["volumes"][0]["configMap"]["name"]),
        )?;
        for (name, content) in files["data"].as_object().context("no files")? {
            fs::write(scratch.path().join(name), local(text(content)))?;
        }
        let arguments: Vec<_> = items(&container["args"])
            .map(|it| local(text(it)))
            .collect();
        let variables = secret_variables(self.kubectl, namespace, container);
        let mut process = Daemon::start_with(
            "haproxy-gateway",
            scratch.path(),
            &arguments,
            &borrowed(&variables),
        )?;
        await_port(&mut process, address)?;
        Ok(GatewayPod {
            address,
            process,
            scratch,
        })
    }
}

/// A client of the API at the address of a pod.
pub fn client_of(address: Ipv4Addr, key: &str) -> Client {
    Client::new(SocketAddr::from((address, API_PORT)), key)
}

impl GatewayPod {
    /// A client with this key.
    pub fn client(&self, key: &str) -> Client {
        client_of(self.address, key)
    }

    /// Where Prometheus scrapes it.
    pub fn metrics_address(&self) -> SocketAddr {
        SocketAddr::from((self.address, METRICS_PORT))
    }

    /// What Prometheus would scrape.
    pub fn metrics(&self) -> Result<String> {
        Ok(Client::new(self.metrics_address(), "")
            .get("/metrics")?
            .text)
    }

    /// What HAProxy has written so far.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(
            self.scratch.path().join("haproxy-gateway.log"),
        )?)
    }
}
