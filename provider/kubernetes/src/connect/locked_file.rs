//! A kubeconfig that is locked against other provider processes, and replaced atomically.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::NamedTempFile;

use super::text;

pub(super) struct LockedFile {
    /// Without symbolic links, so that a replacement leaves the links in place.
    path: PathBuf,
    _lock: File,
}

impl LockedFile {
    /// Waits until no other process holds the lock. On a file system without locks, it does not wait.
    pub async fn open(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        if !path.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        loop {
            let lock = open_lock(&path)?;
            let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
            if !is_taken && !was_replaced(&lock, &path)? {
                return Ok(Self { path, _lock: lock });
            }
            drop(lock);
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    pub fn read(&self) -> io::Result<String> {
        Ok(text::decode(&fs::read(&self.path)?))
    }

    /// Writes `text` to a new file and renames that over the old one, so that a reader or a crash
    /// finds either text whole. The mode, owner and group are kept. If they cannot be, or if the
    /// file is read-only, this fails and changes nothing.
    pub fn replace(self, text: &str) -> io::Result<()> {
        let old = File::options().write(true).open(&self.path)?.metadata()?;
        let folder = self.path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut new = NamedTempFile::new_in(folder)?;
        new.write_all(text.as_bytes())?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let own = new.as_file().metadata()?;
            if own.uid() != old.uid() || own.gid() != old.gid() {
                fchown(&new, Some(old.uid()), Some(old.gid()))?;
            }
        }
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        new.persist(&self.path)?;
        Ok(())
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    // On Windows a lock on the file itself would keep kubectl from reading it.
    if cfg!(windows) {
        return File::create(path.with_added_extension("harmony-lock"));
    }
    // NFS locks only files that are open for writing.
    File::options()
        .write(true)
        .open(path)
        .or_else(|_| File::open(path))
}

/// Whether the previous holder renamed a new file over the one that `lock` has open.
#[cfg(unix)]
fn was_replaced(lock: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    Ok(lock.metadata()?.ino() != path.metadata()?.ino())
}

#[cfg(not(unix))]
fn was_replaced(_: &File, _: &Path) -> io::Result<bool> {
    Ok(false)
}
