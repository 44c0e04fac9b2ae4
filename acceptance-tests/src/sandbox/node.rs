//! The nodes that the kubelet stand-in registers.

use serde_json::{Value, json};

use super::stand_in::now;

/// A node with room for any request but GPUs.
pub struct Node<'a> {
    /// Also its `kubernetes.io/hostname` label.
    pub name: &'a str,
    /// How many GPUs it has.
    pub gpus: u32,
    /// Their product name and memory in MiB, as GPU Feature Discovery would label them.
    pub product: Option<(&'a str, u32)>,
    /// Taints the node with `reserved=NAME:NoSchedule`, which keeps other scenarios' pods off it.
    pub reserved: bool,
}

pub(super) const NODES: &[Node] = &[
    Node {
        name: "cpu-1",
        gpus: 0,
        product: None,
        reserved: false,
    },
    Node {
        name: "gpu-1",
        gpus: 8,
        product: Some(("NVIDIA-GeForce-RTX-5090", 32607)),
        reserved: false,
    },
    Node {
        name: "gpu-2",
        gpus: 8,
        product: Some(("NVIDIA-L40S", 46068)),
        reserved: false,
    },
    Node {
        name: "gpu-3",
        gpus: 8,
        product: Some(("NVIDIA-H100-80GB-HBM3", 81559)),
        reserved: false,
    },
];

impl Node<'_> {
    pub(super) fn object(&self, kubelet_port: u16) -> Value {
        let mut labels = json!({ "kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" });
        if let Some((product, memory)) = self.product {
            labels["nvidia.com/gpu.product"] = product.into();
            labels["nvidia.com/gpu.memory"] = memory.to_string().into();
            labels["nvidia.com/gpu.count"] = self.gpus.to_string().into();
        }
        let mut capacity =
            json!({ "cpu": "256", "memory": "2Ti", "ephemeral-storage": "8Ti", "pods": "250" });
        if self.gpus > 0 {
            capacity["nvidia.com/gpu"] = self.gpus.to_string().into();
        }
        let taint = self
            .reserved
            .then(|| json!({ "key": "reserved", "value": self.name, "effect": "NoSchedule" }));
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": self.name, "labels": labels },
            "spec": { "taints": taint.as_slice() },
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
                "daemonEndpoints": { "kubeletEndpoint": { "Port": kubelet_port } },
                "nodeInfo": { "kubeletVersion": "stand-in", "operatingSystem": "linux", "architecture": "amd64" },
                "conditions": [{ "type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": now() }],
            },
        })
    }
}
