//! Why the sites cannot be brought to what is wanted.

use tfplugin::Diagnostic;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "Site {0:?} cannot be reached.\n\nIf it is down and cannot take writes, set `lost = true` on it."
    )]
    Unreachable(String),
    #[error(
        "Sites {0:?} and {1:?} both take writes.\n\nSet `primary` to the one to keep, and `lost = true` on the other, which fences it."
    )]
    TwoPrimaries(String, String),
    #[error(
        "Site {actual:?} has become the primary outside this configuration, which still says {wanted:?}.\n\nSet \
         `primary = {actual:?}` and apply. To move it back, change `primary` again after that."
    )]
    Stale { actual: String, wanted: String },
    #[error(
        "Site {0:?} is marked lost, but it answers and can switch over with no loss.\n\nRemove `lost = true`."
    )]
    NotLost(String),
    #[error(
        "Site {0:?} has no database, or one that is being deleted, and another site may hold the data, so it is not initialised anew.\n\nSet \
         `primary` to a site that has the data, and `lost = true` on {0:?}."
    )]
    MissingPrimary(String),
    #[error(
        "Site {0:?} is fenced, and its data may be behind another site's.\n\nRaise its `generation` to clone it again."
    )]
    Fenced(String),
    #[error(
        "Site {0:?} is the primary, so its data cannot be discarded.\n\nSwitch over in an apply of its own first."
    )]
    IsPrimary(String),
    #[error(
        "Site {0:?} refused its promotion token, and is still a standby. No site is writable.\n\nSet `primary` back to the \
         site that it was, and apply."
    )]
    PromotionFailed(String),
    #[error(
        "No site is the primary, and harmony did not demote one. No site is writable.\n\nFinish the switchover by hand, or \
         set `lost = true` on the last primary to promote {0:?} without it."
    )]
    NoPrimary(String),
    #[error(
        "Site {replica:?} has followed a primary that was promoted after {primary:?} and does not answer, so it may \
         hold the only copy of the newest rows.\n\nSet `primary = {replica:?}`, and `lost = true` on {primary:?}. To give \
         those rows up, remove the site {replica:?}."
    )]
    Ahead { replica: String, primary: String },
    #[error("Site {0:?} has never finished cloning, so it cannot be promoted.")]
    NoData(String),
    #[error(
        "Site {0:?} holds data of another major version than `image`, and sites of different versions cannot replicate.\n\nRaise \
         its `generation` in the same apply. It is cloned again once the primary runs the new version."
    )]
    OtherMajor(String),
    #[error(
        "One apply cannot both change `primary` and upgrade to another major version.\n\nSwitch over in an apply of its own."
    )]
    UpgradeAndSwitchover,
}

pub fn refuse(refusal: &Refusal) -> Diagnostic {
    let summary = match refusal {
        Refusal::Unreachable(_) => "A site cannot be reached",
        Refusal::TwoPrimaries(..) => "There are two primaries",
        Refusal::Stale { .. } => "The primary has moved outside this configuration",
        Refusal::NotLost(_) => "A forced failover is not needed",
        Refusal::MissingPrimary(_) => "The primary is missing",
        Refusal::OtherMajor(_) => "A major upgrade must clone the other sites again",
        Refusal::UpgradeAndSwitchover => "The primary cannot move during a major upgrade",
        Refusal::IsPrimary(_) => "The primary's data cannot be discarded",
        Refusal::PromotionFailed(_) | Refusal::NoPrimary(_) => "No site is writable",
        Refusal::Fenced(_) | Refusal::NoData(_) | Refusal::Ahead { .. } => {
            "That site cannot be the primary"
        }
    };
    Diagnostic::error(summary, refusal.to_string()).at("primary")
}
