//! The reference pages under `docs/` are what the schema and `examples/` give. `make docs` rewrites them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const GENERATED_FOLDERS: [&str; 5] = [
    "resources",
    "list-resources",
    "data-sources",
    "ephemeral-resources",
    "functions",
];

#[test]
fn the_reference_pages_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let manual = include_str!("../src/provider/manual.md");
    let pages = tfplugin::docs::pages::<harmony::Harmony>(manual, &root.join("examples")).unwrap();
    let docs = root.join("docs");
    let expected: BTreeMap<_, _> = pages
        .into_iter()
        .map(|(name, text)| (docs.join(name), text))
        .collect();
    let found = GENERATED_FOLDERS
        .iter()
        .filter_map(|folder| fs::read_dir(docs.join(folder)).ok())
        .flatten();
    let orphans: Vec<_> = found
        .map(|entry| entry.unwrap().path())
        .filter(|path| !expected.contains_key(path))
        .collect();

    if std::env::var_os("HARMONY_UPDATE_DOCS").is_some() {
        orphans
            .iter()
            .for_each(|path| fs::remove_file(path).unwrap());
        for (path, text) in &expected {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
    let changed = expected
        .iter()
        .filter(|(path, text)| fs::read_to_string(path).ok().as_ref() != Some(text));
    let stale: Vec<_> = changed
        .map(|(path, _)| path)
        .chain(orphans.iter().filter(|path| path.exists()))
        .collect();
    assert!(
        stale.is_empty(),
        "run `make docs`; these are stale: {stale:#?}"
    );
}
