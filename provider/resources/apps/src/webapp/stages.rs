//! The order of writing, and what to wait for.

use super::Facts;
use super::render::Parts;
use super::spec::App;
use harmony_kubernetes::backend::{Desired, Stage, is_route};
use harmony_kubernetes::kinds;
use harmony_kubernetes::wait::{Admission, Condition, Issued, JobCompletion, Rollout};
use harmony_workload::job;

/// The Job, if it has to run; then the pods and the certificate; and lastly the routes' admission.
pub fn stages(app: &App, parts: Parts, facts: &Facts) -> Vec<Stage> {
    let grace = app.scheduling_grace.0;
    let (mut ready, mut published) = (Vec::<Box<dyn Condition>>::new(), Vec::new());
    for Desired {
        reference, body, ..
    } in &parts.rest
    {
        let reference = reference.clone();
        if reference.is(kinds::DEPLOYMENT) {
            ready.push(Box::new(Rollout::new(reference, body, grace)));
        } else if reference.is(kinds::CERTIFICATE) {
            ready.push(Box::new(Issued::new(reference, body)));
        } else if is_route(&reference) {
            published.extend(Admission::new(reference, body, facts.okd.is_some()).awaited());
        }
    }
    let (mut stages, mut objects) = (Vec::new(), parts.prerequisites);
    if let Some(job) = parts
        .job
        .filter(|it| job::has_to_run(it, &facts.job_done_and_gone))
    {
        let completion = JobCompletion::new(job.reference.clone(), grace).mandatory();
        objects.push(job);
        stages.push(Stage {
            objects: std::mem::take(&mut objects),
            ready: vec![Box::new(completion)],
        });
    }
    objects.extend(parts.rest);
    stages.push(Stage { objects, ready });
    stages.push(Stage {
        objects: Vec::new(),
        ready: published,
    });
    stages
}
