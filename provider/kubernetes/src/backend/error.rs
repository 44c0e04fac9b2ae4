//! What can go wrong on a cluster, and how the user is told.

use crate::wait::{Cause, Ending, Report, WaitError};
use crate::{self as kubernetes, ErrorKind, ObjectRef};
use tfplugin::Diagnostic;

/// A failed operation. It becomes a diagnostic at the boundary.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Error {
    #[error(transparent)]
    Request(#[from] kubernetes::Error),
    /// A request about the object that this argument stands for.
    #[error("{1}")]
    Refused(&'static str, kubernetes::Error),
    #[error(transparent)]
    Wait(#[from] WaitError),
    /// A route would not serve as it is desired.
    #[error("{}", report.detail)]
    Unservable {
        cluster: String,
        route: Box<ObjectRef>,
        report: Box<Report>,
    },

    #[error("{}", .0.summary)]
    Arguments(Box<Diagnostic>),
    #[error("It runs version {found}, and {least} or newer is needed. {install}")]
    OldOperator {
        title: &'static str,
        cluster: String,
        found: String,
        least: String,
        install: &'static str,
    },

    #[error(
        "{1} has to be written: it is new, its version changed, or it was changed or deleted by hand. Set `{0}` \
         or, if the secret is optional, remove `{0}_version`. A destroy plans the configuration first, so it needs the same."
    )]
    ValueNeeded(&'static str, Box<ObjectRef>),
    #[error(
        "{claim} has {from}, and Kubernetes cannot shrink it to {to}.\n\nAsk for {from} or more. To start again \
         with an empty, smaller volume, destroy the resource while it asks for {from}, and then lower the size."
    )]
    Shrinking {
        claim: Box<ObjectRef>,
        argument: &'static str,
        from: String,
        to: String,
    },
    #[error(
        "{claim} is bound to a volume, with {setting}, which cannot change.\n\nAsk for the same again, or delete \
         the claim and what it holds by hand."
    )]
    BoundClaim {
        claim: Box<ObjectRef>,
        argument: &'static str,
        setting: String,
    },
}

impl From<Diagnostic> for Error {
    fn from(refusal: Diagnostic) -> Self {
        Self::Arguments(Box::new(refusal))
    }
}

/// What to do about a failed wait, or about a kind that is not served.
#[derive(Clone, Debug)]
pub struct Advice {
    cause: Cause,
    /// Words that the report must have.
    mentions: String,
    argument: &'static str,
    text: String,
}

impl Advice {
    /// For this cause, `text` on that argument.
    pub fn new(cause: Cause, argument: &'static str, text: impl Into<String>) -> Self {
        Self {
            cause,
            mentions: String::new(),
            argument,
            text: text.into(),
        }
    }

    /// Only for a report that has these words.
    pub fn if_it_mentions(self, words: impl Into<String>) -> Self {
        Self {
            mentions: words.into(),
            ..self
        }
    }

    /// With a further sentence.
    pub fn followed_by(self, sentence: &str) -> Self {
        Self {
            text: format!("{} {sentence}", self.text),
            ..self
        }
    }
}

impl Error {
    /// Adds to a route's refusal that it has done no harm.
    pub(super) fn with_route_kept(mut self) -> Self {
        if let Self::Unservable { report, .. } = &mut self {
            report.detail += "\nThe old route is as it was.";
        }
        self
    }

    /// As a diagnostic, with the first `advice` that fits.
    pub fn advised(self, advice: &[Advice]) -> Diagnostic {
        let report = match &self {
            Self::Wait(WaitError::Unmet {
                ending: Ending::Interrupted,
                ..
            }) => None,
            Self::Wait(WaitError::Unmet { report, .. }) | Self::Unservable { report, .. } => {
                Some((report.cause, &report.detail))
            }
            Self::Refused(_, error) if error.is_not_served() => {
                Some((Cause::NotServed, &error.action))
            }
            _ => None,
        };
        let fitting = report.and_then(|(cause, detail)| {
            advice
                .iter()
                .find(|it| it.cause == cause && detail.contains(&it.mentions))
        });
        match fitting {
            Some(advice) => Diagnostic::from(self)
                .at(advice.argument)
                .note(&advice.text),
            None => self.into(),
        }
    }
}

impl From<kubernetes::Error> for Diagnostic {
    fn from(error: kubernetes::Error) -> Self {
        failed_request(&error)
    }
}

impl From<WaitError> for Diagnostic {
    fn from(error: WaitError) -> Self {
        failed_wait(&error)
    }
}

fn failed_request(error: &kubernetes::Error) -> Diagnostic {
    let summary = format!("Cannot {} on cluster {:?}", error.action, error.cluster);
    let diagnostic =
        Diagnostic::error(summary, format!("Server: {}\n{}", error.server, error.kind));
    match &*error.kind {
        ErrorKind::NotServed { .. } => diagnostic
            .note("Install what provides this API, or use a kind and version that `kubectl api-resources` lists."),
        ErrorKind::Refused(status) if error.is_forbidden() && status.message.contains(" cannot ") => diagnostic.note(
            "Grant that permission, or give the provider other credentials. A tenant's namespace must exist \
                 already; on OKD, `oc new-project` makes one.",
        ),
        _ if error.is_namespace_terminating() => {
            diagnostic.note("Apply again once the namespace is gone. It is then made anew.")
        }
        ErrorKind::Refused(status) if status.message.contains("failed to create typed") => diagnostic.note(
            "The object does not fit its kind: the field named there is misspelled, repeated or of another type.",
        ),
        _ => diagnostic,
    }
}

fn failed_wait(error: &WaitError) -> Diagnostic {
    let (ending, cluster, subject, report) = match error {
        WaitError::Request(error) => return failed_request(error),
        WaitError::Unmet {
            ending,
            cluster,
            subject,
            report,
        } => (ending, cluster, subject, report),
    };
    let what = match (ending, report.cause) {
        (Ending::Interrupted, _) => format!("Interrupted while waiting for {subject}"),
        (Ending::TimedOut, _) => format!("Timed out waiting for {subject}"),
        (_, Cause::Unschedulable) => format!("No node can run {subject}"),
        (_, Cause::Volume) => format!("No volume for {subject}"),
        (_, Cause::ImagePull) => format!("Cannot pull the image of {subject}"),
        (_, Cause::Configuration) => format!("Cannot start the pods of {subject}"),
        (_, Cause::OutOfMemory) => format!("{subject} ran out of memory"),
        (_, Cause::Evicted) => format!("The pods of {subject} are evicted"),
        (_, Cause::CrashLoop) => format!("{subject} is in a crash loop"),
        (_, Cause::TooSlow) => format!("{subject} did not start in time"),
        (_, Cause::PodsRefused) => format!("The pods of {subject} are refused"),
        (_, Cause::RouteRefused | Cause::TlsSecret | Cause::NoService | Cause::NoIngressClass) => {
            format!("{subject} is refused")
        }
        (_, Cause::Unanswered) => format!("No controller answers for {subject}"),
        (_, Cause::Failed) => format!("{subject} has failed"),
        (_, Cause::Unseen) => format!("Cannot tell whether {subject} is ready"),
        (_, Cause::Pending | Cause::Starting | Cause::NotServed) => {
            format!("{subject} cannot become ready")
        }
    };
    let detail = match (ending, report.cause) {
        // So soon, that is no reason to suspect the controller.
        (Ending::Interrupted, Cause::Unanswered) => "Its controller had not answered yet.",
        _ => &report.detail,
    };
    let diagnostic = Diagnostic::error(format!("{what} on cluster {cluster:?}"), detail);
    match ending {
        Ending::Stuck if report.cause == Cause::Unseen => {
            diagnostic.note("Grant `list` and `watch` on them, or set `wait = false`.")
        }
        Ending::TimedOut => {
            diagnostic.note("To wait longer, raise the limit in the `timeouts` block.")
        }
        _ => diagnostic,
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        let titled = |summary: String| Self::error(summary, error.to_string());
        match &error {
            Error::Request(error) => failed_request(error),
            Error::Refused(argument, error) => match *error.kind {
                ErrorKind::Refused(_) | ErrorKind::NotServed { .. } => {
                    failed_request(error).at(*argument)
                }
                _ => failed_request(error),
            },
            Error::Wait(error) => failed_wait(error),
            Error::Unservable { cluster, route, .. } => {
                titled(format!("{route} would not serve on cluster {cluster:?}"))
            }

            Error::Arguments(refusal) => (**refusal).clone(),
            Error::OldOperator { title, cluster, .. } => {
                titled(format!("{title} is too old on cluster {cluster:?}"))
            }
            Error::ValueNeeded(argument, _) => titled(format!("Missing {argument}")).at(*argument),
            Error::Shrinking { argument, .. } => {
                titled("A volume cannot shrink".to_owned()).at(*argument)
            }
            Error::BoundClaim { argument, .. } => {
                titled("A bound volume cannot change".to_owned()).at(*argument)
            }
        }
    }
}
