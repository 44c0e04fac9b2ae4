//! Whether a replica really streams. The operator calls a site healthy that is cut off or has diverged, and no single
//! field of an instance tells either.

use harmony_kubernetes::{Object, Session, kinds};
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

fn position(lsn: &str) -> Option<u64> {
    let (high, low) = lsn.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

impl Instance {
    fn parse(status: &Json) -> Self {
        Self {
            system: status.text("/systemID").to_owned(),
            timeline: status
                .count("/timeLineID")
                .try_into()
                .ok()
                .filter(|timeline| *timeline > 0),
            written: position(status.text("/currentLsn")).filter(|_| status["isPrimary"] == true),
            replayed: position(status.text("/replayLsn")),
            receiving: status["isWalReceiverActive"] == true,
            restart_pending: status["pendingRestart"] == true,
        }
    }

    /// `None` if there is no way to ask.
    pub async fn ask(session: &Session, cluster: &Json) -> Option<Self> {
        let name = Some(cluster.text("/status/currentPrimary")).filter(|name| !name.is_empty())?;
        let (pod, brief) = (
            kinds::POD.named(cluster.text("/metadata/namespace"), name),
            session.afterwards(),
        );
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

/// Judges a replica that was asked between two samples of the primary, and gives its lag. It must have reached the
/// `first` of them, and cannot honestly be past the `last`.
pub fn judge(first: &Instance, replica: &Instance, last: &Instance) -> (Flow, Option<u64>) {
    let (Some(from), Some(replayed), Some(to)) = (first.written, replica.replayed, last.written)
    else {
        return (Flow::Stopped, None);
    };
    match () {
        () if replayed > to || replica.system != last.system => (Flow::Diverged, None),
        () if !replica.receiving => (Flow::Stopped, Some(to - replayed)),
        () if replayed < from => (Flow::Behind, Some(to - replayed)),
        () => (Flow::Streaming, Some(to - replayed)),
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
            judge(&primary("1/A0"), &replica, &primary("1/B0"))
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
