//! Whether a replica really streams. The operator calls a site healthy that is cut off or has diverged, and no single
//! field of an instance tells either.

use crate::status::ClusterStatus;
use harmony_kubernetes::{Object, Session, kinds, read_status};
use serde::Deserialize;
use serde_json::Value as Json;

/// The port of the operator's instance manager.
const STATUS_PORT: u16 = 8000;

/// What a site's leading instance says of itself. All is blank while it is down.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    system: String,
    pub timeline: Option<u32>,
    /// How far it has written, if it takes writes.
    pub written: Option<u64>,
    replayed: Option<u64>,
    receiving: bool,
    pub restart_pending: bool,
}

/// The instance manager's answer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InstanceStatus {
    #[serde(rename = "systemID")]
    system_id: String,
    #[serde(rename = "timeLineID")]
    timeline: u32,
    is_primary: bool,
    current_lsn: String,
    replay_lsn: String,
    is_wal_receiver_active: bool,
    pending_restart: bool,
}

fn position(lsn: &str) -> Option<u64> {
    let (high, low) = lsn.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

impl Instance {
    fn parse(status: &Json) -> Self {
        let status: InstanceStatus = read_status(status);
        Self {
            system: status.system_id,
            timeline: (status.timeline > 0).then_some(status.timeline),
            written: if status.is_primary {
                position(&status.current_lsn)
            } else {
                None
            },
            replayed: position(&status.replay_lsn),
            receiving: status.is_wal_receiver_active,
            restart_pending: status.pending_restart,
        }
    }

    /// `None` if there is no way to ask.
    pub async fn ask(session: &Session, cluster: &Json) -> Option<Self> {
        let name =
            Some(ClusterStatus::of(cluster).current_primary).filter(|name| !name.is_empty())?;
        let pod = kinds::POD.named(cluster.text("/metadata/namespace"), name);
        let brief = session.afterwards();
        match tokio::time::timeout(
            std::time::Duration::from_secs(2),
            brief.ask_pod(&pod, STATUS_PORT, "/pg/status"),
        )
        .await
        {
            Ok(Ok(status)) => status.as_ref().map(Self::parse),
            Ok(Err(error)) if error.is_forbidden() => None,
            _ => Some(Self::default()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Streaming,
    /// It receives, but has not reached what the primary had written.
    Behind,
    /// It receives nothing.
    Stopped,
    /// It has what the primary never wrote.
    Diverged,
}

/// How a replica follows the primary.
#[derive(Clone, Copy)]
pub struct Stream {
    pub flow: Flow,
    pub lag_bytes: Option<u64>,
}

/// Judges a replica that was asked between two samples of the primary. It must have reached the
/// `first` of them, and is past the `last` only if it has diverged.
pub fn judge(first: &Instance, replica: &Instance, last: &Instance) -> Stream {
    let without_lag = |flow| Stream {
        flow,
        lag_bytes: None,
    };
    let (Some(from), Some(replayed), Some(to)) = (first.written, replica.replayed, last.written)
    else {
        return without_lag(Flow::Stopped);
    };
    if replayed > to || replica.system != last.system {
        return without_lag(Flow::Diverged);
    }
    let flow = if !replica.receiving {
        Flow::Stopped
    } else if replayed < from {
        Flow::Behind
    } else {
        Flow::Streaming
    };
    Stream {
        flow,
        lag_bytes: Some(to - replayed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_active_receiver_or_a_lag_of_nothing_alone_proves_no_streaming() {
        let primary = |lsn: &str| {
            Instance::parse(&json!({"systemID": "7", "isPrimary": true, "currentLsn": lsn}))
        };
        let flow = |lsn: &str, receiving: bool| {
            let replica = Instance::parse(
                &json!({"systemID": "7", "replayLsn": lsn, "isWalReceiverActive": receiving}),
            );
            let stream = judge(&primary("1/A0"), &replica, &primary("1/B0"));
            (stream.flow, stream.lag_bytes)
        };
        assert_eq!(flow("1/A0", true), (Flow::Streaming, Some(16)));
        assert_eq!(flow("0/FFFFFFFF", true), (Flow::Behind, Some(0xB1)));
        assert_eq!(flow("1/B0", false), (Flow::Stopped, Some(0)));
        assert_eq!(flow("1/B8", true), (Flow::Diverged, None));
        assert_eq!(
            primary("").written,
            None,
            "a fenced primary has no position"
        );
    }
}
