//! Create, which is also how a failed or killed create is resumed.

use crate::adoption::{Adoption, Create, Found, Refusal, Watch};
use crate::backend::{Backend, Commit, Stamps};
use crate::private::Private;
use crate::reservation::Reservation;
use crate::resource::{Cx, noun};
use crate::site::title;
use crate::{
    Args, Definition, Goal, ObjectInfo, Outputs, Placement, Prior, Run, SITE_TIMEOUT, protection,
};
use futures::future::{join_all, select_all, try_join_all};
use tfplugin::{Diagnostic, Failed};

pub async fn create<D: Definition>(
    cx: &Cx<D>,
    args: &Args<D>,
    private: &mut Private,
) -> Result<Outputs<D>, Failed<Outputs<D>>> {
    let mut run = Run::start(cx, Goal::Create, args, None).await?;
    let reservation = run.reserve_for_create().await?;
    let (_reservation, adoption) = match run.judge().await {
        Err(refusal) if refusal.is_same_resource => {
            let reservation = reservation.after_destroy().await.ok_or(refusal.error)?;
            (reservation, run.judge().await)
        }
        adoption => (reservation, adoption),
    };
    let adoption = adoption.map_err(|refusal| refusal.error)?;
    run.take_over(&adoption);
    run.observe_status().await?;
    let first_step = run.next_step()?;
    adoption
        .warnings
        .iter()
        .for_each(|warning| cx.warn(warning.clone()));

    let heartbeats = run.sites.iter().map(|site| {
        Ok(site
            .backend()?
            .heartbeat(site.layout(), &site.record.owner_id))
    });
    let heartbeats = select_all(heartbeats.collect::<Result<Vec<_>, Diagnostic>>()?);
    let steps = async {
        for index in 0..run.sites.len() {
            run.sites[index].record_target().await?;
            run.commit(index, Commit::Claim).await?;
        }
        run.take_steps(first_step).await?;
        run.finish().await
    };
    let outcome = tokio::select! {
        outcome = steps => outcome,
        (never, ..) = heartbeats => match never {},
    };
    match outcome {
        Ok(()) => Ok(run.report(private).outputs),
        Err(error) => Err(run.failed_create(error, &adoption, private).await),
    }
}

/// Why the create of a replacement would be refused if it ran now, apart from the objects that
/// the replacement destroys first. `None` also if that cannot be found out within seconds.
///
/// It fails if no other resource of the plan could take the reason away.
pub async fn replacement_refusal<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    args: &Args<D>,
) -> Result<Option<String>, Diagnostic> {
    let is_prior = |object: &ObjectInfo| {
        let mut records = prior.tracking.records.values();
        records.any(|record| {
            record.owner_id == object.owner_id
                || record.imported.values().any(|it| object.matches(it))
        })
    };
    let refusal = async {
        // An import only reads, and waits for no operator.
        let Ok(mut run) = Run::start(cx, Goal::Import, args, None).await else {
            return Ok(None);
        };
        let Ok(mut found) = run.find().await else {
            return Ok(None);
        };
        found.named.retain(|object| !is_prior(object));
        let mut refusal = run.judge_names(&found).err().map(|it| it.error.summary);
        for site in &run.sites {
            if let Ok(backend) = site.backend() {
                let check = backend.check_replacement(site.layout(), &site.live, &is_prior);
                refusal = refusal.or(check.await?);
            }
        }
        Ok(refusal)
    };
    let in_time = tokio::time::timeout(SITE_TIMEOUT, refusal).await;
    in_time.unwrap_or(Ok(None))
}

impl<D: Definition> Run<'_, D> {
    async fn reserve_for_create(&self) -> Result<Reservation, Diagnostic> {
        let header = &self.site().desired.header;
        let reservation = self
            .cx
            .provider
            .reservations
            .for_create(self.first_server(), &header.resource())
            .await;
        reservation.ok_or_else(|| {
            let detail = format!(
                "Another {} in this configuration has the same name and {}. Give each its own.",
                header.type_name,
                noun::<D>()
            );
            Diagnostic::error(format!("Two resources are called {}", header.name), detail)
                .at("name")
        })
    }

    /// The URL under which a create and a destroy of this resource find each other.
    pub(super) fn first_server(&self) -> &str {
        self.sites
            .iter()
            .map(|site| &*site.record.target.server)
            .min()
            .unwrap_or_default()
    }

    /// Reads what holds the resource's names at every site.
    async fn find(&mut self) -> Result<Found, Diagnostic> {
        let objects = try_join_all(self.sites.iter_mut().map(|site| site.read(true))).await?;
        let mut found = Found::default();
        for (site, objects) in self.sites.iter().zip(objects) {
            let (named, unnamed): (Vec<_>, Vec<_>) = objects
                .into_iter()
                .partition(|object| site.desired.keeps(&object.key));
            found.named.extend(named);
            found.unnamed.extend(unnamed);
        }
        Ok(found)
    }

    fn judge_names(&self, found: &Found) -> Result<Adoption, Refusal> {
        let header = &self.site().desired.header;
        let create = Create {
            type_name: header.type_name,
            id: &self.args.placement.id(&D::TYPE, &header.name),
            resource: &header.resource(),
            is_named_after_objects: D::TYPE.is_named_after_objects,
            adopts_finished: self.cx.provider.policy.adopt_existing,
        };
        create.judge(found)
    }

    /// Decides whether this create may take over what it finds. Writes nothing.
    async fn judge(&mut self) -> Result<Adoption, Refusal> {
        let mut found = self.find().await?;
        let mut watch = Watch::of(&found);
        loop {
            let adoption = self.judge_names(&found)?;
            for site in &self.sites {
                protection::refuse_lowering_by_create(site.desired.unprotected(&site.ours))?;
            }
            if !watch.wait(&self.cx.stop).await? {
                self.stale_heartbeats = found.heartbeats();
                return Ok(adoption);
            }
            found = self.find().await?;
            watch.refuse_running(&found)?;
        }
    }

    /// Gives each site the rights and stamps of this create.
    fn take_over(&mut self, adoption: &Adoption) {
        for site in &mut self.sites {
            let owner_id = &site.record.owner_id;
            site.ownership.adopted = adoption.at_site(
                site.desired
                    .owned()
                    .map(|object| object.key.clone())
                    .collect(),
            );
            let creates = adoption.owner_ids.iter().chain([owner_id]).cloned();
            site.stamps = Stamps {
                owner_id: adoption.owner_ids.first().unwrap_or(owner_id).clone(),
                unfinished_creates: if adoption.is_finished {
                    Default::default()
                } else {
                    creates.collect()
                },
                running_create: Some(owner_id.clone()),
            };
        }
    }

    /// Returns state only if nothing is lost by the taint that follows: the next apply then begins by
    /// deleting. Otherwise the error names what is left for the retry to adopt.
    async fn failed_create(
        &mut self,
        error: Diagnostic,
        adoption: &Adoption,
        private: &mut Private,
    ) -> Failed<Outputs<D>> {
        let warn = self.warner();
        join_all(
            self.sites
                .iter_mut()
                .map(|site| site.commit(Commit::GiveUp, false, &warn)),
        )
        .await;
        let error = self.after_failure(error).await;
        let mut left = Vec::new();
        for site in self.sites.iter().filter(|site| site.backend.is_ok()) {
            let texts = site.texts(&private.mask_key);
            let existing = site
                .desired
                .owned()
                .filter(|object| texts.contains_key(&object.key));
            let place = if site.name.is_empty() {
                String::new()
            } else {
                format!(" at {:?}", site.name)
            };
            left.extend(existing.map(|object| title::<D>(&object.key) + &place));
        }
        if left.is_empty() {
            return error.into();
        }
        let holds_data = self
            .sites
            .iter()
            .flat_map(|site| site.desired.owned())
            .any(|object| object.protection.is_some());
        if !(D::TYPE.is_never_tainted || holds_data || !adoption.owner_ids.is_empty()) {
            // The outputs of a failed run are those of whatever could still be read.
            let _ = self.observe_status().await;
            return Failed {
                error,
                outputs: Some(self.report(private).outputs),
            };
        }
        let next = match adoption.is_finished {
            true => "They are still their earlier owner's.".to_owned(),
            false => format!(
                "The next apply adopts them and goes on. To give up instead, delete the objects that have the owner id {}.",
                self.site().stamps.owner_id
            ),
        };
        error
            .note(format!(
                "Left in place, and not in the state: {}. {next}",
                left.join(", ")
            ))
            .into()
    }
}
