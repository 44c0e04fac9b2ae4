//! A resource on the backend in memory.

use super::memory::{Layout, Memory};
use crate::backend::Header;
use crate::objects::Texts;
use crate::{
    Args, Definition, Identity, Import, Inputs, Placement, Record, Rendered, Report, ResourceType,
    Run, SiteChoice, Timeouts,
};
use async_trait::async_trait;
use tfplugin::{Diagnostic, Model};

/// Objects that all have one value. Those whose key starts with `data` hold data.
#[derive(Clone, Debug, Model)]
pub struct Store {
    pub name: String,
    pub keys: Vec<String>,
    pub value: u32,
    pub deletion_protection: bool,
}

impl Store {
    pub fn args(&self) -> Args<Self> {
        Args {
            resource: self.clone(),
            placement: InMemory::default(),
        }
    }
}

#[async_trait]
impl Definition for Store {
    const TYPE: ResourceType = ResourceType::new("store", "");
    type Placement = InMemory;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, _: &()) -> Identity {
        Identity::new(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Memory> {
        Rendered {
            is_protected: self.deletion_protection,
            ..Rendered::new((self.keys.clone(), self.value))
        }
    }

    fn outputs(&self, _: &Run<'_, Self>) -> Report<()> {
        ().into()
    }

    /// The id is the name and then the keys, with spaces. The protection is off, as the most careless import would have it.
    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let mut words = import.name.split(' ').map(str::to_owned);
        let name = words.next().unwrap();
        Ok(Self {
            name,
            keys: words.collect(),
            value: 0,
            deletion_protection: false,
        }
        .args())
    }
}

#[derive(Default, Model)]
pub struct InMemory {
    #[tf(block)]
    timeouts: Timeouts,
}

#[derive(Clone, Model)]
pub struct Tracking {
    pub id: String,
    pub objects: Texts,
    pub record: Record,
}

impl From<crate::Tracking> for Tracking {
    fn from(mut tracking: crate::Tracking) -> Self {
        Self {
            id: tracking.id,
            objects: tracking.objects,
            record: tracking.records.remove("").unwrap(),
        }
    }
}

impl From<Tracking> for crate::Tracking {
    fn from(
        Tracking {
            id,
            objects,
            record,
        }: Tracking,
    ) -> Self {
        Self {
            id,
            objects,
            records: [(String::new(), record)].into(),
        }
    }
}

impl Placement for InMemory {
    type Backend = Memory;
    type Tracking = Tracking;
    const ARGUMENT: &'static str = "world";

    fn sites(&self) -> Vec<SiteChoice> {
        vec![SiteChoice::default()]
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn wait(&self) -> bool {
        true
    }

    fn id(&self, _: &ResourceType, name: &str) -> String {
        name.to_owned()
    }

    fn parse_id(_: &ResourceType, id: &str) -> Result<(Vec<Option<String>>, String), Diagnostic> {
        Ok((vec![None], id.to_owned()))
    }

    fn layout(&self, (keys, value): (Vec<String>, u32), header: &Header, _: &Record) -> Layout {
        Layout {
            header: header.clone(),
            keys,
            value,
        }
    }
}
