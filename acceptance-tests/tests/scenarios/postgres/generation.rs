//! Only a raised `generation` discards a site's data, and the plan always says so.

use acceptance_tests::block;
use acceptance_tests::stamps::{GENERATION, annotate};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_missing_or_lower_generation_annotation_discards_nothing,
        an_unknown_generation_warns_and_discards_only_if_it_rose: both,
    ]
}

/// East as the primary, and west with this `generation`.
fn west_at(generation: &str) -> String {
    let west = site("west", &format!("generation = {generation}"));
    format!("primary = \"east\"{}{west}", site("east", ""))
}

fn a_missing_or_lower_generation_annotation_discards_nothing(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { west, ws, .. } = &orders;
    orders.write(&west_at("2"))?.apply()?;
    let uid = west.uid()?;
    let note = |value| {
        west.kubectl
            .patch(kind::POSTGRES, west.ns, NAME, &annotate(GENERATION, value))
    };
    for (step, value) in [None, Some("1")].into_iter().enumerate() {
        note(value)?;
        ws.apply()?.omits(&["discarded"])?;
        // Nor does an update that is about something else.
        note(value)?;
        orders
            .write(&format!(
                "labels = {{ step = \"{step}\" }};{}",
                west_at("2")
            ))?
            .apply()?
            .omits(&["discarded"])?;
        assert_eq!(west.uid()?, uid, "with the annotation {value:?}");
    }

    note(None)?;
    orders
        .write(&west_at("3"))?
        .run(&["plan", "-json", "-out", Plan::FILE])?
        .warns(&["discarded", "west"])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_ne!(west.uid()?, uid);
    ws.expect_no_changes().map(drop)
}

fn an_unknown_generation_warns_and_discards_only_if_it_rose(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { west, ws, .. } = &orders;
    let uid = west.uid()?;
    orders.write(&west_at("terraform_data.late.output"))?;
    for (generation, is_kept) in [(1, true), (2, false)] {
        ws.file(
            "late.tf",
            block("terraform_data.late", &format!("input = {generation}")),
        )?;
        ws.run(&["plan", "-json", "-out", Plan::FILE])?
            .warns(&["discarded", "west"])?;
        ws.run(&["apply", Plan::FILE])?;
        assert_eq!(west.uid()? == uid, is_kept, "at generation {generation}");
    }
    Ok(())
}
