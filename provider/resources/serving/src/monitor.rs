//! Having Prometheus scrape a Service.

use harmony_engine::types::Span;
use harmony_kubernetes::backend::{Address, Advice, Desired, Live, own_metadata};
use harmony_kubernetes::types::Labels;
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

const KIND: Kind = Kind {
    api_version: "monitoring.coreos.com/v1",
    name: "ServiceMonitor",
};

/// Has Prometheus scrape `/metrics`, through a ServiceMonitor. On OKD that needs
/// [user-workload monitoring](okd_user_workload_monitoring.md).
#[derive(Model)]
#[tf(rule = usable_interval(interval))]
pub struct ServiceMonitor {
    /// How often.
    #[tf(default = "30s")]
    pub interval: Span,
    /// Labels for the ServiceMonitor alone, by which a Prometheus may select it.
    pub labels: Labels,
}

fn usable_interval(interval: &Span) -> Result<(), Diagnostic> {
    if interval.0 < Duration::from_secs(1) {
        Diagnostic::invalid("interval", "Give at least \"1s\".")
    } else {
        Ok(())
    }
}

impl ServiceMonitor {
    /// For an autoscaler that needs the metrics, where the configuration has no such block.
    pub const IMPLIED: Self = Self {
        interval: Span(Duration::from_secs(10)),
        labels: Labels::new(),
    };

    pub fn reference(address: &Address) -> ObjectRef {
        KIND.named(&address.namespace, &address.name)
    }

    /// For the `port` of the Service that has the labels in `selector`.
    pub fn render(&self, address: &Address, selector: &Json, port: &str) -> Desired {
        let endpoint =
            json!({"port": port, "path": "/metrics", "interval": self.interval.to_string()});
        let spec = json!({"selector": {"matchLabels": selector}, "endpoints": [endpoint]});
        let body = json!({"metadata": {"labels": self.labels}, "spec": spec});
        Desired::new(Self::reference(address), "service_monitor", body)
    }

    /// The inverse of [`ServiceMonitor::render`]. With `may_be_implied`, [`ServiceMonitor::IMPLIED`] gives no block.
    pub fn import(address: &Address, live: &Live, may_be_implied: bool) -> Option<Json> {
        let monitor = live.objects.get(&Self::reference(address))?;
        let service = live.get(&kinds::SERVICE.named(&address.namespace, &address.name));
        let labels: Labels =
            own_metadata(monitor, "/metadata/labels", service.at("/metadata/labels"));
        let interval = monitor.at("/spec/endpoints/0/interval");
        let is_implied =
            may_be_implied && labels.is_empty() && *interval == Self::IMPLIED.interval.to_string();
        (!is_implied).then(|| json!({"interval": interval, "labels": labels}))
    }

    pub fn advice() -> Advice {
        let text = "Install the Prometheus Operator, or remove `service_monitor`.";
        Advice::new(Cause::NotServed, "service_monitor", text).if_it_mentions(KIND.name)
    }
}

/// The annotations by which a Prometheus without its operator usually finds a Service.
pub fn scrape_annotations(port: u16) -> Json {
    json!({"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string()})
}
