//! What is worth fetching once a wait has failed. All of it is best effort.

use super::pod_status::containers;
use super::{Cause, Report};
use crate::node::allocatable;
use crate::verbs::{escape, path};
use crate::{Object, Quantity, Session, kinds};
use http::Method;
use serde_json::Value as Json;
use std::collections::BTreeSet;

const FETCHED_LINES: usize = 300;
const SHOWN_LINES: usize = 20;
const LINE_WIDTH: usize = 400;
const TELLING_LINE: usize = 12;

impl Session {
    pub(super) async fn add_evidence(&self, report: &mut Report) {
        if let Some(pod) = report.pod.take() {
            let evidence = match report.cause {
                Cause::Unschedulable => self.largest_nodes(&report.detail).await,
                _ => self.last_lines(&pod).await,
            };
            report
                .detail
                .extend(evidence.map(|evidence| format!("\n\n{evidence}")));
        }
        report.detail = self.redact(&report.detail);
    }

    /// For each resource that the scheduler found too little of, the most that any node has.
    async fn largest_nodes(&self, why: &str) -> Option<String> {
        let nodes = self.list(&kinds::NODE.all("")).await.ok()?;
        let scarce = why
            .split("Insufficient ")
            .skip(1)
            .filter_map(|rest| rest.split([',', ' ', '\n']).next());
        let sentences: Vec<_> = scarce
            .map(|name| name.trim_end_matches('.'))
            .map(|name| {
                let amounts = nodes
                    .iter()
                    .filter_map(|node| allocatable(node).remove(name));
                match amounts.max_by_key(Quantity::units) {
                    Some(most) => format!(
                        "The largest node has {most} {name}, including what other pods use."
                    ),
                    None => format!("No node offers {name}. Is its device plugin installed?"),
                }
            })
            .collect();
        (!sentences.is_empty()).then(|| sentences.join("\n"))
    }

    async fn last_lines(&self, pod: &Json) -> Option<String> {
        let namespace = pod.text("/metadata/namespace");
        let container = containers(pod)
            .filter(|container| !container.is_ready)
            .find(|container| container.is_running || container.last_exit.is_some())?;
        // A program may print its environment. Without the means to hide the secrets in it, show nothing.
        for name in readable_secrets(&pod["spec"]) {
            let Ok(found) = self.get(&kinds::SECRET.named(namespace, name)).await else {
                return Some(format!(
                    "For its log, run: kubectl logs --namespace {namespace} {}",
                    pod.name()
                ));
            };
            let found = found.unwrap_or_default();
            for value in found["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(key, _)| found.secret_data(key))
            {
                let text = String::from_utf8_lossy(&value);
                self.conceal(text.trim());
                // A file may be quoted in part. Its short lines are mostly syntax.
                text.lines()
                    .map(str::trim)
                    .filter(|line| line.len() >= TELLING_LINE)
                    .for_each(|line| self.conceal(line));
            }
        }
        let name = &container.name;
        let log = match self.log(pod, name, container.has_previous_run).await {
            None => self.log(pod, name, !container.has_previous_run).await,
            log => log,
        };
        let log = log.or_else(|| Some(self.redact(&container.last_exit?.message?)))?;
        excerpt(&log).map(|lines| format!("Last log lines of container {name}:\n{lines}"))
    }

    /// The end of a container's log, or of its `previous` run's, without what was concealed. `None` if there is none,
    /// or it cannot be read.
    pub async fn log(&self, pod: &Json, container: &str, previous: bool) -> Option<String> {
        let reference = kinds::POD.named(pod.text("/metadata/namespace"), pod.name());
        let path = format!(
            "{}/log?container={}&tailLines={FETCHED_LINES}&previous={previous}",
            path(&reference, "pods"),
            escape(container)
        );
        let answer = self
            .send("read the log", Method::GET, &path, None)
            .await
            .ok()?;
        let is_log =
            !answer.is_empty() && !answer.starts_with(b"unable to retrieve container logs");
        is_log.then(|| self.redact(&String::from_utf8_lossy(&answer)))
    }
}

/// The names of the Secrets that any container of a pod can read, as variables or as files.
fn readable_secrets(spec: &Json) -> BTreeSet<&str> {
    let containers = || {
        spec.items("/containers")
            .iter()
            .chain(spec.items("/initContainers"))
    };
    let variables = containers()
        .flat_map(|it| it.items("/env"))
        .map(|it| it.text("/valueFrom/secretKeyRef/name"));
    let whole = containers()
        .flat_map(|it| it.items("/envFrom"))
        .map(|it| it.text("/secretRef/name"));
    let files = spec.items("/volumes").iter().flat_map(|volume| {
        let projected = volume
            .items("/projected/sources")
            .iter()
            .map(|source| source.text("/secret/name"));
        projected.chain([volume.text("/secret/secretName")])
    });
    variables
        .chain(whole)
        .chain(files)
        .filter(|name| !name.is_empty())
        .collect()
}

/// The end of a log. The root cause of a crash is often far above it, so the first earlier errors come too.
fn excerpt(log: &str) -> Option<String> {
    // A progress bar redraws its line; only the last state was ever visible.
    let lines: Vec<_> = log
        .lines()
        .filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()))
        .collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(SHOWN_LINES));
    let mut shown: Vec<_> = earlier
        .iter()
        .copied()
        .filter(|line| line.contains("Error: "))
        .take(3)
        .collect();
    shown.extend((!shown.is_empty()).then_some("…"));
    shown.extend(last);
    let printable = |line: &str| {
        line.chars()
            .filter(|c| !c.is_control())
            .take(LINE_WIDTH)
            .collect::<String>()
    };
    (!shown.is_empty()).then(|| {
        shown
            .iter()
            .map(|line| format!("  {}", printable(line)))
            .collect::<Vec<_>>()
            .join("\n")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_giving_a_pod_a_secret_is_known() {
        let spec = serde_json::json!({
            "containers": [{"env": [{"value": "x"}, {"valueFrom": {"secretKeyRef": {"name": "a"}}}]}],
            "initContainers": [{"envFrom": [{"secretRef": {"name": "b"}}, {"configMapRef": {"name": "x"}}]}],
            "volumes": [{"secret": {"secretName": "c"}}, {"projected": {"sources": [{"secret": {"name": "d"}}]}}],
        });
        assert_eq!(
            Vec::from_iter(readable_secrets(&spec)),
            ["a", "b", "c", "d"]
        );
    }

    #[test]
    fn an_excerpt_keeps_the_root_cause_above_a_long_traceback() {
        let log = format!(
            "10%\r100%\nValueError: no KV cache\n{}RuntimeError: see above\n",
            "frame\n".repeat(50)
        );
        let lines = excerpt(&log).unwrap();
        assert!(
            lines.starts_with("  ValueError: no KV cache\n  …\n  frame")
                && lines.ends_with("RuntimeError: see above")
        );
        assert_eq!(lines.lines().count(), 22);
        assert_eq!(excerpt("10%\r100%\n").unwrap(), "  100%");
        assert_eq!(excerpt("\n"), None);
    }
}
