//! The files that an image is built from.
//!
//! The builder gets a copy of exactly the files that were hashed. So the checksum is true of the image, whatever the
//! builder makes of an ignore file, and whatever is edited during the build.

use super::Image;
use super::ignore::Ignore;
use aws_lc_rs::digest::{Context, SHA256};
use serde_json::{Value as Json, json};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use tfplugin::Diagnostic;
use walkdir::{DirEntry, WalkDir};

/// The names of the copies in the folder of a build.
pub const CONTEXT: &str = "context";
pub const CONTAINERFILE: &str = "Containerfile";

/// It is part of the checksum, so any edit of it builds users' images again and restarts their pods.
const FOR_CARGO: &str = include_str!("cargo.Containerfile");
const IGNORED_FOR_CARGO: &str = ".git\ntarget";

pub struct Source {
    folder: PathBuf,
    containerfile: Option<String>,
    /// The other arguments that the image depends on.
    arguments: Json,
}

pub fn unusable(path: &Path) -> impl Fn(io::Error) -> Diagnostic {
    move |error| {
        Diagnostic::error(
            format!("Cannot use {}", path.display()),
            format!("{error}."),
        )
    }
}

/// The first of these files that exists, and its text.
fn first_of(
    files: impl IntoIterator<Item = PathBuf>,
) -> Result<Option<(PathBuf, String)>, Diagnostic> {
    let read = |file: PathBuf| {
        let text = fs::read_to_string(&file).map_err(unusable(&file))?;
        Ok((file, text))
    };
    files
        .into_iter()
        .find(|it| it.is_file())
        .map(read)
        .transpose()
}

fn file_digest(file: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(file)?);
    let mut sum = Context::new(&SHA256);
    while let block @ [_, ..] = reader.fill_buf()? {
        let length = block.len();
        sum.update(block);
        reader.consume(length);
    }
    Ok(hex::encode(sum.finish()))
}

/// Of a file's mode only this counts, since Git keeps no more of it.
#[cfg(unix)]
fn is_executable(file: &Path) -> io::Result<bool> {
    use std::os::unix::fs::PermissionsExt;
    Ok(fs::metadata(file)?.permissions().mode() & 0o100 != 0)
}

#[cfg(not(unix))]
fn is_executable(_: &Path) -> io::Result<bool> {
    Ok(false)
}

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;

/// Copies an entry to `copy`, if that is given, and returns what the checksum has of it. Git keeps no empty folder, so a
/// folder counts for nothing, and neither does a socket or a device.
fn visit(entry: &DirEntry, copy: Option<&Path>) -> io::Result<Option<Json>> {
    let (path, kind) = (entry.path(), entry.file_type());
    let folder = copy.and_then(|copy| {
        if kind.is_dir() {
            Some(copy)
        } else {
            copy.parent()
        }
    });
    folder.map(fs::create_dir_all).transpose()?;
    if kind.is_symlink() {
        let target = fs::read_link(path)?;
        copy.map(|copy| symlink(&target, copy)).transpose()?;
        Ok(Some(json!({"link": target.to_string_lossy()})))
    } else if kind.is_file() {
        copy.map(|copy| fs::copy(path, copy)).transpose()?;
        let digest = file_digest(copy.unwrap_or(path))?;
        Ok(Some(
            json!({"file": digest, "executable": is_executable(path)?}),
        ))
    } else {
        Ok(None)
    }
}

impl Source {
    pub fn of(image: &Image) -> Self {
        let build_args = image.build_args.iter();
        let build_args: Json = build_args
            .map(|(name, it)| (name.to_string(), &**it))
            .collect();
        Self {
            folder: image.context.clone().into(),
            containerfile: image.containerfile.clone(),
            arguments: json!([
                build_args,
                image.target,
                image.platform,
                image.build_secrets_wo_version
            ]),
        }
    }

    /// The text of the Containerfile, and what to leave out.
    fn instructions(&self) -> Result<(String, Ignore), Diagnostic> {
        let shown = self.folder.display();
        if !self.folder.is_dir() {
            let detail =
                "A relative path starts at the root module, so begin it with ${path.module}.";
            return Err(
                Diagnostic::error(format!("There is no folder {shown}"), detail).at("context"),
            );
        }
        let names = match &self.containerfile {
            Some(name) => vec![&**name],
            None => vec!["Containerfile", "Dockerfile"],
        };
        let found = first_of(names.iter().map(|name| self.folder.join(name)))?;
        let endings = [".containerignore", ".dockerignore"];
        let own = found
            .iter()
            .flat_map(|(file, _)| endings.map(|it| format!("{}{it}", file.display())));
        let ignore_files = own
            .map(PathBuf::from)
            .chain(endings.map(|it| self.folder.join(it)));
        let patterns = first_of(ignore_files)?
            .map(|(_, text)| text)
            .unwrap_or_default();
        match (found, &self.containerfile) {
            (Some((_, text)), _) => Ok((text, Ignore::parse(&patterns))),
            (None, None) if self.folder.join("Cargo.toml").is_file() => {
                let patterns = format!("{IGNORED_FOR_CARGO}\n{patterns}");
                Ok((FOR_CARGO.to_owned(), Ignore::parse(&patterns)))
            }
            (None, None) => Err(Diagnostic::error(
                format!("Nothing to build in {shown}"),
                "It has no Containerfile, Dockerfile or Cargo.toml. Correct `context`, or set `containerfile`.",
            )
            .at("context")),
            (None, Some(name)) => Err(Diagnostic::error(
                format!("There is no file {}", self.folder.join(name).display()),
                "`containerfile` is relative to `context`.",
            )
            .at("containerfile")),
        }
    }

    /// The checksum, from the files where they are.
    pub fn checksum(&self) -> Result<String, Diagnostic> {
        self.read(None)
    }

    /// Copies the context and the Containerfile into the folder of a build, and returns the checksum of the copy.
    pub fn copy_to(&self, work: &Path) -> Result<String, Diagnostic> {
        self.read(Some(work))
    }

    fn read(&self, work: Option<&Path>) -> Result<String, Diagnostic> {
        let (containerfile, ignore) = self.instructions()?;
        if let Some(work) = work {
            // An ignore file beside the Containerfile keeps the builder from applying the context's own again.
            fs::write(work.join(CONTAINERFILE), &containerfile)
                .and_then(|()| {
                    fs::write(
                        work.join(format!("{CONTAINERFILE}.dockerignore")),
                        ".terraform\n",
                    )
                })
                .and_then(|()| fs::create_dir(work.join(CONTEXT)))
                .map_err(unusable(work))?;
        }
        let mut sum = Context::new(&SHA256);
        sum.update(
            json!([containerfile, self.arguments])
                .to_string()
                .as_bytes(),
        );
        let within = |entry: &DirEntry| {
            entry
                .path()
                .strip_prefix(&self.folder)
                .map(Path::to_owned)
                .unwrap_or_default()
        };
        let name = |entry: &DirEntry| {
            within(entry)
                .to_string_lossy()
                .replace(std::path::MAIN_SEPARATOR, "/")
        };
        let entries = WalkDir::new(&self.folder).min_depth(1).sort_by_file_name();
        // The folder of the build is within a context such as the home folder, if TMPDIR is.
        let is_wanted =
            |it: &DirEntry| Some(it.path()) != work && !ignore.excludes_all_of(&name(it));
        for entry in entries.into_iter().filter_entry(is_wanted) {
            let entry =
                entry.map_err(|error| unusable(&self.folder)(error.into()).at("context"))?;
            if ignore.excludes(&name(&entry)) {
                continue;
            }
            let copy = work.map(|work| work.join(CONTEXT).join(within(&entry)));
            let content = visit(&entry, copy.as_deref());
            if let Some(content) = content.map_err(|it| unusable(entry.path())(it).at("context"))? {
                sum.update(json!([name(&entry), content]).to_string().as_bytes());
            }
        }
        Ok(hex::encode(sum.finish()))
    }
}
