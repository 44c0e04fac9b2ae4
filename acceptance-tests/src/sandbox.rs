//! Real control planes on loopback, with stand-ins for what needs root or cannot be installed.

mod access;
mod api_server;
mod argocd;
mod cert_manager;
mod control_plane;
mod crds;
mod front;
mod gateway;
mod ingress_operator;
mod ingress_to_route;
mod keda;
mod kubelet;
mod load;
mod lws;
mod nmstate;
mod node;
mod okd_operators;
mod olm;
mod pods;
mod postgres;
pub mod real;
mod route_api;
mod router;
mod service_ca;
mod stand_in;
mod storage;
mod thanos;
mod webhook;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

pub use self::access::Access;
pub(crate) use self::access::EXEC_API;
pub use self::api_server::ApiServer;
use self::control_plane::ControlPlane;
pub use self::keda::{SCALED_OBJECT, TRIGGER_AUTHENTICATION};
pub use self::lws::LEADER_WORKER_SET;
pub use self::node::Node;
pub use self::pods::Pods;
pub use self::postgres::Operator;
pub use self::real::Controller;
use self::real::Programs;
pub use self::router::APPS_DOMAIN;
use self::router::Router;
use self::stand_in::StandIn;
use crate::eventually;
use crate::https::{Authority, Certificates, Server};
use crate::kubectl::{Kubectl, kind};

/// Which APIs a cluster serves beyond Kubernetes' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// None.
    Bare,
    /// Routes with a router, security context constraints, a ClusterVersion and the ingress configuration. A cluster that
    /// starts with it has the next three too.
    Okd,
    /// On top of `Okd`: the ingress and monitoring operators, and the service CA.
    OkdOperators,
    /// The Operator Lifecycle Manager, with no catalog.
    Olm,
    /// kubernetes-nmstate's operator and handlers.
    Nmstate,
    /// Argo CD's kinds, its operator and its application controller, but no instance. A cluster that starts with `Okd` has
    /// them, and an instance in `argocd`.
    Argocd,
    /// cert-manager, with the ClusterIssuer `sandbox`. A cluster that starts with `Okd` or `Gateway` has it too.
    CertManager,
    /// An ingress controller with the class `traefik`, and Gateway API with the Gateway `gateways/public`.
    Gateway,
    /// Routes with a router, and nothing else of OKD.
    Routes,
    /// CloudNativePG's Cluster. A cluster that starts with any flavour but `Bare` has it too.
    Postgres,
    /// LeaderWorkerSet. A cluster that starts with `Okd` has it too.
    LeaderWorkerSet,
    /// KEDA. A cluster that starts with `Okd` has it too.
    Keda,
}

/// A running cluster. Dropping it stops everything and removes its files.
pub struct Cluster {
    /// The administrator's credentials.
    pub admin: Access,
    /// The administrator's client.
    pub kubectl: Kubectl,
    /// The default certificate of its router or gateway, for `*.example.test` and the apps domain.
    pub router_certificate: Certificates,
    /// The HTTPS port of its first router or gateway, on 127.0.0.1.
    pub router_port: Option<u16>,
    router: Option<Arc<Router>>,
    kubelet_port: u16,
    stand_ins: Vec<StandIn>,
    servers: Vec<Server>,
    /// `None` if it has only stand-ins.
    programs: Option<Programs>,
    control_plane: ControlPlane,
}

impl Cluster {
    /// Starts a cluster and waits until it can run pods.
    pub fn start(name: &str, flavour: Flavour) -> Result<Self> {
        Self::start_with(name, flavour, false)
    }

    /// The same with the [wanted](Controller::is_wanted) real controllers. Their ports are fixed, so a process can have one
    /// such cluster of each flavour.
    pub fn start_shared(name: &str, flavour: Flavour) -> Result<Self> {
        Self::start_with(name, flavour, true)
    }

    fn start_with(name: &str, flavour: Flavour, may_be_real: bool) -> Result<Self> {
        let mut control_plane = ControlPlane::start(name)?;
        control_plane.start_controllers()?;
        let mut cluster = Self::on(control_plane)?;
        if may_be_real {
            cluster.programs = Some(Programs::new(cluster.control_plane.dir(), &cluster.admin)?);
        }
        let (kubelet, kubelet_port) = kubelet::start(&cluster.kubectl)?;
        cluster.kubelet_port = kubelet_port;
        cluster.stand_ins.push(kubelet);
        cluster.stand_ins.extend(storage::start(&cluster.kubectl)?);
        node::NODES
            .iter()
            .try_for_each(|node| cluster.add_node(node))?;
        cluster.install(flavour)?;
        let companions: &[Flavour] = match flavour {
            Flavour::Okd => &[
                Flavour::Postgres,
                Flavour::OkdOperators,
                Flavour::Olm,
                Flavour::Nmstate,
                Flavour::Argocd,
                Flavour::CertManager,
                Flavour::LeaderWorkerSet,
                Flavour::Keda,
            ],
            Flavour::Gateway => &[Flavour::Postgres, Flavour::CertManager],
            Flavour::Routes => &[Flavour::Postgres],
            _ => &[],
        };
        companions
            .iter()
            .try_for_each(|companion| cluster.install(*companion))?;
        if flavour == Flavour::Okd {
            cluster.add_argocd("argocd", &[])?;
            if let Some(programs) = cluster.real(Controller::Argocd) {
                real::argocd::start(programs)?;
            }
        }
        eventually("the controller manager", || {
            cluster.control_plane.check()?;
            cluster.programs.iter_mut().try_for_each(Programs::check)?;
            cluster
                .kubectl
                .find("v1/ServiceAccount", "default", "default")
        })?;
        Ok(cluster)
    }

    /// Only an API server that serves Routes. Nothing acts on its objects, so nothing else takes the CPU.
    pub fn idle(name: &str) -> Result<Self> {
        let cluster = Self::on(ControlPlane::start(name)?)?;
        crds::install(&cluster.kubectl, &[router::ROUTE])?;
        Ok(cluster)
    }

    fn on(control_plane: ControlPlane) -> Result<Self> {
        let admin = control_plane.api_server.admin.clone();
        Ok(Self {
            kubectl: admin.kubectl()?,
            admin,
            router_certificate: Authority::new()?
                .issue(&["*.example.test", &format!("*.{APPS_DOMAIN}")])?,
            router_port: None,
            router: None,
            kubelet_port: 0,
            stand_ins: Vec::new(),
            servers: Vec::new(),
            programs: None,
            control_plane,
        })
    }

    /// What starts the real `controller`, if this cluster is to have that.
    fn real(&mut self, controller: Controller) -> Option<&mut Programs> {
        self.programs.as_mut().filter(|_| controller.is_wanted())
    }

    /// Adds a flavour's APIs and controllers.
    pub fn install(&mut self, flavour: Flavour) -> Result<()> {
        let kubectl = &self.kubectl.clone();
        match flavour {
            Flavour::Bare => {}
            Flavour::Okd => {
                router::make_okd(kubectl)?;
                self.install(Flavour::Routes)?;
                self.servers.push(route_api::start(kubectl)?);
            }
            Flavour::OkdOperators => {
                self.stand_ins.extend(okd_operators::start(kubectl)?);
                let hosts = [thanos::HOST, &format!("{}.cluster.local", thanos::HOST)];
                let certificates = Authority::new()?.issue(&hosts)?;
                self.stand_ins
                    .push(service_ca::start(kubectl, &certificates.authority));
                if let Some(programs) = self.real(Controller::Keda) {
                    real::thanos::start(programs, &certificates)?;
                }
            }
            Flavour::Olm => {
                olm::prepare(kubectl)?;
                match self.real(Controller::Olm) {
                    Some(programs) => real::olm::start(programs)?,
                    None => self.stand_ins.extend(olm::start(kubectl)?),
                }
            }
            Flavour::Nmstate => {
                self.stand_ins.extend(nmstate::start_handlers(kubectl)?);
                self.stand_ins.push(nmstate::start_operator(kubectl)?);
            }
            Flavour::Argocd => {
                self.stand_ins.push(argocd::start_operator(kubectl)?);
                if self.real(Controller::Argocd).is_none() {
                    self.stand_ins.push(argocd::controller::start(kubectl));
                }
            }
            Flavour::CertManager => {
                cert_manager::prepare(kubectl)?;
                match self.real(Controller::CertManager) {
                    Some(programs) => real::cert_manager::start(programs)?,
                    None => self.stand_ins.extend(cert_manager::start(kubectl)),
                }
            }
            Flavour::Gateway => {
                gateway::prepare(kubectl, &self.router_certificate)?;
                match self.real(Controller::Traefik) {
                    Some(programs) => self.router_port = Some(real::traefik::start(programs)?),
                    None => {
                        let (controllers, front) =
                            gateway::start(kubectl, &self.router_certificate)?;
                        self.stand_ins.extend(controllers);
                        self.add_front(front);
                    }
                }
            }
            Flavour::Routes => {
                let (router, controller, front) = Router::start(kubectl, &self.router_certificate)?;
                self.router = Some(router);
                self.stand_ins.push(controller);
                self.add_front(front);
            }
            Flavour::Postgres => self.stand_ins.push(postgres::start(kubectl)?),
            Flavour::LeaderWorkerSet => {
                lws::prepare(kubectl)?;
                match self.real(Controller::LeaderWorkerSet) {
                    Some(programs) => real::lws::start(programs)?,
                    None => {
                        self.servers.push(lws::pod_webhook::start(kubectl)?);
                        self.stand_ins.extend(lws::start(kubectl));
                    }
                }
            }
            Flavour::Keda => {
                keda::prepare(kubectl)?;
                match self.real(Controller::Keda) {
                    Some(programs) => {
                        real::keda::start(programs)?;
                        let discovery = real::prometheus::start(programs)?;
                        self.stand_ins.push(discovery);
                    }
                    None => self.stand_ins.extend(keda::start(kubectl)?),
                }
            }
        }
        Ok(())
    }

    fn add_front(&mut self, front: Server) {
        self.router_port.get_or_insert(front.port);
        self.servers.push(front);
    }

    /// Has OKD's router check again that it may read each Route's Secret, as it does when it starts.
    pub fn restart_router(&self) -> Result<()> {
        self.router
            .as_ref()
            .context("the cluster has no router")?
            .restart()
    }

    /// Has OKD's router also answer HTTPS at `address`, as it does on a node, until the result is dropped.
    pub fn serve_router_at(&self, address: SocketAddr) -> Result<Server> {
        self.router
            .as_ref()
            .context("the cluster has no router")?
            .serve(address, &self.router_certificate)
    }

    /// Makes the cluster serve a namespaced kind in the version `v1`, with no controller.
    pub fn add_kind(
        &self,
        group: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Result<()> {
        crds::install(&self.kubectl, &[crds::Crd::namespaced(group, kind, plural)])
    }

    /// Has Argo CD's operator run an instance in `namespace` that also serves the `others`, and waits for it.
    pub fn add_argocd(&self, namespace: &str, others: &[&str]) -> Result<()> {
        self.kubectl.namespace(namespace)?;
        let metadata = json!({ "namespace": namespace, "name": "argocd" });
        self.kubectl.apply(&json!({ "apiVersion": "argoproj.io/v1beta1", "kind": "ArgoCD", "metadata": metadata, "spec": { "sourceNamespaces": others } }))?;
        let is_up = |it: &serde_json::Value| {
            it["status"]["phase"] == "Available" && it["status"]["observed"] == it["spec"]
        };
        self.kubectl
            .until(kind::ARGOCD, namespace, "argocd", is_up)
            .map(drop)
    }

    /// Registers another node with the kubelet stand-in.
    pub fn add_node(&self, node: &Node) -> Result<()> {
        self.kubectl
            .apply(&node.object(self.kubelet_port))
            .map(drop)
    }

    /// Creates `namespace` if need be, and says what becomes of its pods that are not yet ready.
    pub fn set_pods(&self, namespace: &str, pods: Pods) -> Result<()> {
        self.annotate_namespace(namespace, kubelet::ANNOTATION, &pods.to_string())
    }

    /// Creates `namespace` if need be, and says how many requests each of its models has over all its replicas.
    pub fn set_requests(&self, namespace: &str, requests: u64) -> Result<()> {
        self.annotate_namespace(namespace, load::ANNOTATION, &requests.to_string())
    }

    /// Has the real Prometheus scrape a local process at `address` in place of the pods in `namespace` that are not vLLM's.
    pub fn set_metrics_address(&self, namespace: &str, address: &str) -> Result<()> {
        self.annotate_namespace(namespace, real::scrape_targets::ANNOTATION, address)
    }

    fn annotate_namespace(&self, namespace: &str, key: &str, value: &str) -> Result<()> {
        self.kubectl.namespace(namespace)?;
        let patch = json!({ "metadata": { "annotations": { key: value } } });
        self.kubectl
            .patch(kind::NAMESPACE, "", namespace, &patch)
            .map(drop)
    }

    /// Kills the API server and waits until a new one is ready on the same port.
    pub fn restart_api_server(&mut self) -> Result<()> {
        self.control_plane.api_server.restart()?;
        self.control_plane.api_server.await_ready()
    }

    /// A second API server of this cluster, which can be restarted without any other scenario noticing.
    pub fn spare_api_server(&self) -> Result<ApiServer> {
        ApiServer::start(self.control_plane.dir(), &self.admin)
    }

    /// The folder with the control plane's logs.
    pub fn logs(&self) -> &Path {
        self.control_plane.dir()
    }
}
