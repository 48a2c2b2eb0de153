//! A private folder of checksummed files, which processes share and which stays under a size limit.
//!
//! Its files hold code, so only those that no other user could have written are read. Once it is open, no
//! failure to read or write is an error.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Code, Result, Status};

/// Only files that end so are ever removed.
const SUFFIX: &str = ".xlarun";
/// A file is taken to fill whole blocks of this size.
const BLOCK: u64 = 4096;
/// The folder is measured whenever a process has written this share of the limit.
const SLACK_SHARE: u64 = 16;

pub(crate) struct Folder {
    path: PathBuf,
    limit: u64,
    /// The bytes that may be written before the folder is measured again.
    room: Mutex<u64>,
    warning: Once,
}

/// Why another user could have written a file or a folder, if one could.
fn exposure(metadata: &Metadata) -> Option<String> {
    // SAFETY: it takes no argument.
    if ![0, unsafe { libc::geteuid() }].contains(&metadata.uid()) {
        return Some(format!("it belongs to another user ({})", metadata.uid()));
    }
    let mode = metadata.mode() & 0o7777;
    (mode & 0o022 != 0).then(|| format!("other users can write to it (its mode is {mode:o})"))
}

/// Ties the contents to their key, so that a file is of no use under another name.
fn checksum(key: u128, contents: &[u8]) -> [u8; 16] {
    (xxh3_128(contents) ^ key).to_le_bytes()
}

impl Folder {
    /// Creates the folder if it can. Fails if the path is anything but a private folder.
    pub fn open(path: PathBuf, limit: u64) -> Result<Self> {
        let path = std::path::absolute(path).map_err(Status::invalid)?;
        let folder = Self { path, limit, room: Mutex::new(0), warning: Once::new() };
        _ = folder.create();
        match folder.path.metadata() {
            Ok(metadata) if !metadata.is_dir() => {
                Err(Status::invalid(format!("{} is not a folder", folder.path.display())))
            }
            Ok(metadata) if let Some(reason) = exposure(&metadata) => Err(Status::new(
                Code::PERMISSION_DENIED,
                format!("{} cannot hold compiled code, since {reason}", folder.path.display()),
            )),
            _ => Ok(folder),
        }
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    fn file(&self, key: u128) -> PathBuf {
        self.path.join(format!("{key:032x}{SUFFIX}"))
    }

    /// What was written under the key, if it is there and undamaged.
    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let mut file = File::open(self.file(key)).ok()?;
        file.metadata().ok().filter(|metadata| exposure(metadata).is_none())?;
        let (mut sum, mut contents) = ([0; 16], Vec::new());
        file.read_exact(&mut sum).and_then(|()| file.read_to_end(&mut contents)).ok()?;
        // This time is the order of eviction.
        _ = file.set_modified(SystemTime::now());
        (sum == checksum(key, &contents)).then_some(contents)
    }

    /// Readers see all of it or nothing. The first failure is reported on the standard error.
    pub fn write(&self, key: u128, contents: &[u8]) {
        if let Err(error) = self.try_write(key, contents) {
            let folder = self.path.display();
            self.warning
                .call_once(|| _ = writeln!(io::stderr(), "xlarun: cannot cache in {folder}: {error}"));
        }
    }

    fn try_write(&self, key: u128, contents: &[u8]) -> io::Result<()> {
        let sum = checksum(key, contents);
        let size = ((sum.len() + contents.len()) as u64).next_multiple_of(BLOCK);
        if size > self.limit {
            return Ok(());
        }
        self.create()?;
        // A write that is under way is not counted yet, so they take turns.
        let mut room = self.room.lock();
        if *room < size {
            *room = size.max(self.limit / SLACK_SHARE);
            self.trim(self.limit - *room).inspect_err(|_| *room = 0)?;
        }
        *room -= size;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.path)?;
        file.write_all(&sum).and_then(|()| file.write_all(contents))?;
        file.persist(self.file(key)).map(drop).map_err(|failure| failure.error)
    }

    /// Removes the least recently used files, and those of writers that were killed, until `bytes` are left.
    fn trim(&self, bytes: u64) -> io::Result<()> {
        let own = self.path.read_dir()?.flatten().filter_map(|entry| {
            let metadata = entry.file_name().to_str()?.ends_with(SUFFIX).then(|| entry.metadata())?.ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK), entry.path()))
        });
        let mut files: Vec<_> = own.collect();
        files.sort_unstable();
        let mut used: u64 = files.iter().map(|file| file.1).sum();
        for (_, size, path) in files {
            if used <= bytes {
                break;
            }
            match std::fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => used -= size,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn folder(limit: u64) -> (tempfile::TempDir, Folder) {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::open(parent.path().join("a/b"), limit).unwrap();
        (parent, folder)
    }

    #[test]
    fn a_damaged_renamed_or_exposed_file_is_not_read() {
        let (_parent, folder) = folder(1 << 20);
        folder.write(1, b"contents");
        let (path, whole) = (folder.file(1), std::fs::read(folder.file(1)).unwrap());
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                std::fs::write(&path, damaged).unwrap();
                assert_eq!(folder.read(1), None);
            }
        }
        std::fs::write(&path, &whole).unwrap();
        std::fs::copy(&path, folder.file(2)).unwrap();
        assert_eq!((folder.read(1), folder.read(2)), (Some(b"contents".into()), None));
        set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
        assert_eq!(folder.read(1), None);
    }

    #[test]
    fn the_least_recently_used_files_go_and_no_others() {
        let (_parent, folder) = folder(3 * BLOCK);
        std::fs::write(folder.path.join("notes.txt"), [0; 20_000]).unwrap();
        for key in 0..3 {
            folder.write(key, b"x");
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            File::open(folder.file(key)).unwrap().set_modified(written).unwrap();
        }
        folder.read(0).unwrap();
        folder.write(3, b"x");
        folder.write(4, &[0; 3 * BLOCK as usize]);
        assert_eq!([0, 1, 2, 3, 4].map(|key| folder.file(key).exists()), [true, false, true, true, false]);
        assert_eq!(folder.path.read_dir().unwrap().count(), 4);
    }

    #[test]
    fn readers_never_see_part_of_a_write() {
        let (_parent, first) = folder(1 << 24);
        let second = Folder::open(first.path.clone(), 1 << 24).unwrap();
        first.write(0, &[0; 50_000]);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..200).for_each(|byte| first.write(0, &[byte; 50_000])));
            (0..200).for_each(|_| assert_eq!(second.read(0).unwrap().len(), 50_000));
        });
    }
}
