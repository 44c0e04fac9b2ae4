//! Whose edits are saved but not live. The API gives the staging file, and its diff against the live one.

use crate::Mark;
use std::collections::{BTreeMap, BTreeSet};

/// A section of `haproxy.conf`.
#[derive(Debug, PartialEq)]
pub(crate) struct Section {
    /// Its first line, such as `frontend shop`.
    pub title: String,
    /// The mark in its description, which the plugin writes in the comment above.
    pub mark: Option<Mark>,
    /// Whether only the live file has it. That is never updated while the service is off.
    pub is_removed: bool,
}

/// Whether the diff alone does not say everything. It does if it is empty, or if there is no live file.
pub(crate) fn needs_staging(diff: &str) -> bool {
    diff.lines()
        .any(|line| line.starts_with("@@ -") && !line.starts_with("@@ -0,0 "))
}

/// The live and the staging file's lines.
fn both_files<'a>(diff: &'a str, staging: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
    let (mut live, mut next, mut rest) = (Vec::new(), Vec::new(), staging.lines());
    for line in diff.lines().skip_while(|line| !line.starts_with("@@ -")) {
        let start = line.strip_prefix("@@ -").and_then(|header| {
            header
                .split_once('+')?
                .1
                .split([',', ' '])
                .next()?
                .parse::<usize>()
                .ok()
        });
        match (start, line.split_at_checked(1)) {
            (Some(start), _) => {
                let between: Vec<_> = rest
                    .by_ref()
                    .take(start.saturating_sub(next.len() + 1))
                    .collect();
                live.extend(&between);
                next.extend(between);
            }
            (_, Some(("-", text))) => live.push(text),
            (_, Some((sign @ (" " | "+"), text))) => {
                rest.next();
                next.push(text);
                live.extend((sign == " ").then_some(text));
            }
            _ => {}
        }
    }
    live.extend(rest.clone());
    next.extend(rest);
    (live, next)
}

/// What one file has in a section.
#[derive(Default)]
struct Content<'a> {
    mark: Option<Mark>,
    /// The lines that mean something.
    lines: Vec<&'a str>,
}

/// A file's sections, by title.
fn sections<'a>(lines: &[&'a str]) -> BTreeMap<&'a str, Content<'a>> {
    let (mut sections, mut title, mut comment) = (BTreeMap::<_, Content<'a>>::new(), "", "");
    for line in lines {
        let text = line.trim();
        if text.starts_with('#') {
            comment = text;
        } else if !text.is_empty() && !line.starts_with([' ', '\t']) {
            title = text;
            let description = comment
                .split_once('(')
                .map_or("", |(_, rest)| rest.trim_end_matches(')'));
            sections.entry(title).or_default().mark = Mark::parse("", description);
        // `hard-stop-after` is a setting of ours, which a killed run may have left saved.
        } else if !text.is_empty() && !text.starts_with("hard-stop-after") {
            sections.entry(title).or_default().lines.push(text);
        }
    }
    sections
}

/// The sections that a reload would change.
pub(crate) fn changed(diff: &str, staging: &str) -> Vec<Section> {
    let (live, next) = both_files(diff, staging);
    let (live, next) = (sections(&live), sections(&next));
    let titles: BTreeSet<_> = live.keys().chain(next.keys()).collect();
    let differs = |title: &&&str| {
        live.get(**title).map(|content| &content.lines)
            != next.get(**title).map(|content| &content.lines)
    };
    // Before the first deployment `global` and `defaults` are nobody's edit.
    let is_edit = |title: &&&str| !live.is_empty() || !matches!(**title, "global" | "defaults");
    let section = |title: &&str| {
        let mark = [&next, &live]
            .into_iter()
            .find_map(|file| file.get(title)?.mark.clone());
        Section {
            title: (*title).to_owned(),
            mark,
            is_removed: !next.contains_key(title),
        }
    };
    titles
        .into_iter()
        .filter(differs)
        .filter(is_edit)
        .map(section)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn titles(diff: &str, staging: &str) -> Vec<(String, bool)> {
        changed(diff, staging)
            .into_iter()
            .map(|section| (section.title, section.mark.is_some()))
            .collect()
    }

    #[test]
    fn a_change_far_below_its_sections_title_is_attributed_to_it() {
        let staging = "global\n    daemon\n\n# Backend: a (harmony:haproxy:01:shop/web)\nbackend a\n    server 1\n    server 2\n    \
                       server 3\n\n# Backend: b (by hand)\nbackend b\n    server 4\n";
        let diff = "--- live\n+++ staging\n@@ -7,3 +7,3 @@\n     server 2\n-    server 9\n+    server 3\n \n\n\n";
        assert!(needs_staging(diff));
        assert_eq!(titles(diff, staging), [("backend a".to_owned(), true)]);
        let removed = "--- live\n+++ staging\n@@ -12,1 +12,3 @@\n     server 4\n-frontend gone\n-    bind :1\n";
        assert_eq!(
            titles(removed, staging),
            [("frontend gone".to_owned(), false)]
        );
    }

    #[test]
    fn comments_and_the_first_files_preamble_are_no_edits() {
        assert_eq!(titles("\n\n", ""), []);
        assert_eq!(
            titles(
                "@@ -1,2 +1,2 @@\n-# old\n+# new\n backend a\n",
                "# new\nbackend a\n"
            ),
            []
        );
        let first = "--- live\n+++ staging\n@@ -0,0 +1,4 @@\n+global\n+    daemon\n+frontend theirs\n+    bind :1\n";
        assert!(!needs_staging(first));
        assert_eq!(titles(first, ""), [("frontend theirs".to_owned(), false)]);
    }
}
