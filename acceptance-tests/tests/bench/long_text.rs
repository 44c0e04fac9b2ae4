//! The plan for one changed line in a manifest as long as a large operator's, given by `path`.

use anyhow::Result;

use crate::measure;
use crate::report::{Row, Target::AtMost, print_run};
use crate::stacks::Bench;

const LINES: u32 = 35_000;
const DEFINITIONS: u32 = 2;
const LINES_OF_A_FIELD: u32 = 3;

/// CRDs, in whose first field the description is `first`.
fn text(first: &str) -> String {
    let mut text = String::new();
    for index in 0..DEFINITIONS {
        text += &format!(
            "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: things.g{index}.example.test}}
spec:
 group: g{index}.example.test
 scope: Namespaced
 names: {{kind: Thing, plural: things}}
 versions:
 - name: v1
   served: true
   storage: true
   schema:
    openAPIV3Schema:
     type: object
     properties:
"
        );
        for field in 0..LINES / DEFINITIONS / LINES_OF_A_FIELD {
            let description = match (index, field) {
                (0, 0) => first,
                _ => "What this field is for, in a sentence of the usual length.",
            };
            text += &format!(
                "      field{field}:\n       type: string\n       description: {description}\n"
            );
        }
    }
    text
}

pub fn run() -> Result<Vec<Row>> {
    let bench = Bench::start()?;
    let workspace = bench.workspace("long_text", 1)?;
    workspace.file("long.yaml", text("Before."))?;
    workspace.apply()?;
    workspace.file("long.yaml", text("After."))?;
    let shown = workspace.run(&["plan"])?;
    shown.says(&[r#"description = "Before." -> "After.""#])?;
    let plan = measure::median(&bench, &workspace, &["plan"])?;
    print_run("harmony", LINES, "plan of one changed line", plan);
    Ok(vec![
        Row::note(
            "Change 1 of 35,000 lines: seconds of the plan",
            plan.seconds,
        ),
        Row::count(
            "Change 1 of 35,000 lines: MiB of the CLI and the provider",
            plan.cli_mib + plan.provider_mib,
            AtMost(500.0),
        ),
        Row::note(
            "Change 1 of 35,000 lines: lines of the plan",
            shown.stdout.lines().count() as f64,
        ),
    ])
}
