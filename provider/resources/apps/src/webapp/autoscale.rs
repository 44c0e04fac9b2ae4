//! `autoscale`.

use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::bounds_in_order;
use serde_json::{Value as Json, json};
use tfplugin::Model;

/// Has a HorizontalPodAutoscaler choose the number of pods, in place of `replicas`. It needs `cpu_request` in
/// `resources`, and a metrics server, which OKD has.
#[derive(Model)]
#[tf(rule = bounds_in_order(min, max))]
pub struct Autoscale {
    /// The fewest pods.
    #[tf(default = 1, range = 1..=1000)]
    pub min: u32,
    /// The most pods.
    #[tf(range = 1..=1000)]
    pub max: u32,
    /// The average use of CPU to aim for, in percent of the request.
    #[tf(default = 80, range = 1..=10_000)]
    pub cpu: u32,
}

pub fn reference(address: &Address) -> ObjectRef {
    kinds::AUTOSCALER.named(&address.namespace, &address.name)
}

impl Autoscale {
    pub fn render(&self, address: &Address) -> Desired {
        let target = json!({"type": "Utilization", "averageUtilization": self.cpu});
        let spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": address.name},
            "minReplicas": self.min, "maxReplicas": self.max,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        });
        Desired::new(reference(address), "autoscale", json!({"spec": spec}))
    }

    /// The inverse of [`Autoscale::render`].
    pub fn import(autoscaler: &Json) -> Json {
        json!({
            "min": autoscaler.at("/spec/minReplicas"), "max": autoscaler.at("/spec/maxReplicas"),
            "cpu": autoscaler.at("/spec/metrics/0/resource/target/averageUtilization"),
        })
    }
}
