//! The patterns of a `.containerignore` or `.dockerignore` file.

/// The CLI's own files change with every run, and a state has no place in an image.
const ALWAYS: &str = "**/.terraform\n**/terraform.tfstate.d\n**/*.tfstate\n**/*.tfstate.*";

struct Pattern {
    glob: String,
    /// Whether it starts with `!`, and so takes paths back in.
    is_exception: bool,
}

/// The last pattern that matches a path, or a folder above it, decides.
pub struct Ignore {
    patterns: Vec<Pattern>,
    always: Vec<Pattern>,
}

fn pattern(line: &str) -> Option<Pattern> {
    let text = Some(line.trim()).filter(|_| !line.starts_with('#'))?;
    let exception = text.strip_prefix('!');
    let mut parts = Vec::new();
    for part in exception.unwrap_or(text).trim().split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            // To Docker, `**` crosses folders also at the start of a name.
            _ if part.starts_with("**") && part != "**" => parts.extend(["**", &part[1..]]),
            _ => parts.push(part),
        }
    }
    // Docker has no alternatives in braces.
    let glob = parts.join("/").replace('{', "\\{").replace('}', "\\}");
    (!glob.is_empty()).then(|| Pattern {
        glob,
        is_exception: exception.is_some(),
    })
}

impl Pattern {
    fn matches(&self, path: &str) -> bool {
        let parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        let mut all = parents.chain([path]);
        all.any(|it| fast_glob::glob_match(&self.glob, it))
    }

    fn may_match_below(&self, folder: &str) -> bool {
        let literal = self.glob.split(['*', '?', '[', '\\']).next();
        let (literal, folder) = (literal.unwrap_or_default(), format!("{folder}/"));
        literal.starts_with(&folder) || folder.starts_with(literal)
    }
}

impl Ignore {
    pub fn parse(text: &str) -> Self {
        let patterns = |text: &str| text.lines().filter_map(pattern).collect();
        Self {
            patterns: patterns(text.trim_start_matches('\u{feff}')),
            always: patterns(ALWAYS),
        }
    }

    fn always_excludes(&self, path: &str) -> bool {
        self.always.iter().any(|it| it.matches(path))
    }

    /// `path` is relative to the context, with `/` between its parts.
    pub fn excludes(&self, path: &str) -> bool {
        let deciding = self.patterns.iter().rfind(|it| it.matches(path));
        deciding.is_some_and(|it| !it.is_exception) || self.always_excludes(path)
    }

    /// Whether a folder need not be entered.
    pub fn excludes_all_of(&self, folder: &str) -> bool {
        let mut exceptions = self.patterns.iter().filter(|it| it.is_exception);
        self.always_excludes(folder)
            || self.excludes(folder) && !exceptions.any(|it| it.may_match_below(folder))
    }
}

#[cfg(test)]
mod tests {
    use super::Ignore;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (patterns, excluded, kept) in [
            ("target", "target/debug/a", "src/target"),
            ("/docs/\r\n", "docs/a", "docs.md"),
            ("./a/../b\n../a", "b", "a"),
            ("*.md", "README.md", "docs/a.md"),
            ("**/*.log", "a.log", "a.logs"),
            ("**.log", "a/b/.c.log", "log"),
            ("*/temp?", "a/temp1", "a/b/temp1"),
            ("*\n!src\n!go.*", ".env", "src/a/b"),
            ("*.md\n!READ*\nREADME-x.md", "README-x.md", "README.md"),
            ("# a\n{b,c}", "{b,c}", "b"),
            ("\u{feff}a", "a", "# a"),
            ("!**", "infra/terraform.tfstate.backup", "main.tf"),
            ("", ".terraform.tfstate.lock.info", ".terraform.lock.hcl"),
        ] {
            let ignore = Ignore::parse(patterns);
            assert!(ignore.excludes(excluded), "{patterns:?} {excluded}");
            assert!(!ignore.excludes(kept), "{patterns:?} {kept}");
        }
    }

    #[test]
    fn a_folder_is_entered_only_if_an_exception_may_be_in_it() {
        let ignore = Ignore::parse("*\n!vendor/kept");
        assert!(ignore.excludes_all_of("target") && ignore.excludes_all_of("vendor/other"));
        assert!(!ignore.excludes_all_of("vendor"));
    }
}
