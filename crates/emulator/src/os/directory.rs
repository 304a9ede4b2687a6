//! A directory of the operating system.
//!
//! Every name is resolved against the open handle, so that a store which is moved or replaced
//! while it is open goes on with its own files and never touches another's.

use super::detect::{DaxDevice, Sysfs, medium_of};
use super::file::OsFile;
use super::memory::{Anonymous, MappedDevice, MappedFile};
use crate::backend::{Directory, Memory, Open, RawFile};
use crate::{Access, Error, Medium, Result, Site};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

pub struct OsDirectory {
    /// Only for messages.
    path: PathBuf,
    handle: fs::File,
    /// That of the first region opened, or else that of the directory.
    medium: OnceLock<Medium>,
}

impl OsDirectory {
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = rustix::fs::open(path, flags, Mode::empty()).map_err(|cause| {
            Error::io(format_args!("open the directory {}", path.display()), cause)
        })?;
        Ok(Self { path: path.into(), handle: handle.into(), medium: OnceLock::new() })
    }

    pub fn handle(&self) -> &fs::File {
        &self.handle
    }

    fn os_file(&self, name: &str, open: Open, access: Access) -> Result<OsFile> {
        let flags = match (open, access) {
            (Open::Empty, _) => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
            (_, Access::ReadWrite) => OFlags::RDWR,
            (_, Access::ReadOnly) => OFlags::RDONLY,
        };
        // Without `NONBLOCK`, a named pipe in a file's place would hang the open.
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let path = self.path.join(name);
        match rustix::fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR)
            .map(fs::File::from)
        {
            Ok(handle) => Ok(OsFile { medium: medium_of(&handle), handle, path }),
            Err(Errno::NOENT) if open == Open::Existing => {
                Err(Error::corrupt(format_args!("{} is missing", path.display())))
            }
            Err(cause) => Err(self.failed("open", name, cause)),
        }
    }

    fn failed(&self, verb: &str, name: &str, cause: impl Into<io::Error>) -> Error {
        Error::io(format_args!("{verb} {}", self.path.join(name).display()), cause)
    }
}

impl Directory for OsDirectory {
    fn medium(&self) -> Medium {
        *self.medium.get_or_init(|| medium_of(&self.handle))
    }

    fn file(&self, name: &str, open: Open, access: Access) -> Result<Box<dyn RawFile>> {
        Ok(Box::new(self.os_file(name, open, access)?))
    }

    fn memory(&self, name: &str, open: Open, access: Access) -> Result<(Box<dyn Memory>, Medium)> {
        let mut file = self.os_file(name, open, access)?;
        let stat = file.handle.metadata().map_err(|cause| file.failed("inspect", cause))?;
        if !stat.file_type().is_char_device() {
            let medium = file.medium;
            self.medium.get_or_init(|| medium);
            return Ok((Box::new(MappedFile::new(file, access)?), medium));
        }
        let device = dax_device(&file.path, &stat)?;
        file.medium = Medium::DeviceDax { eadr: Sysfs::system().has_eadr() };
        self.medium.get_or_init(|| file.medium);
        Ok((Box::new(MappedDevice::new(&file, device, access)?), file.medium))
    }

    fn volatile(&self) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Anonymous::new(0)?))
    }

    fn list(&self) -> Result<Vec<String>> {
        let name = |entry: rustix::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let names = rustix::fs::Dir::read_from(&self.handle).and_then(|entries| {
            entries.map(|entry| entry.map(name)).collect::<Result<Vec<_>, _>>()
        });
        let mut names = names.map_err(|cause| self.failed("list", "", cause))?;
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        rustix::fs::renameat(&self.handle, from, &self.handle, to)
            .map_err(|cause| self.failed("rename", from, cause))
    }

    fn link_device(&self, name: &str, device: &Path) -> Result<()> {
        let inspect = || io::Result::Ok((fs::canonicalize(device)?, fs::metadata(device)?));
        let (device, stat) = inspect()
            .map_err(|cause| Error::io(format_args!("inspect {}", device.display()), cause))?;
        dax_device(&device, &stat)?;
        rustix::fs::symlinkat(device, &self.handle, name)
            .map_err(|cause| self.failed("link", name, cause))
    }

    fn remove(&self, name: &str) -> Result<()> {
        rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())
            .map_err(|cause| self.failed("remove", name, cause))
    }

    fn sync(&self, _: Site) -> Result<()> {
        self.handle.sync_all().map_err(|cause| self.failed("sync", "", cause))
    }

    fn entropy(&self) -> u64 {
        RandomState::new().hash_one(&self.path)
    }
}

fn dax_device(path: &Path, stat: &fs::Metadata) -> Result<DaxDevice> {
    let number = stat.rdev() as rustix::fs::Dev;
    let device = Sysfs::system().dax_device(rustix::fs::major(number), rustix::fs::minor(number));
    device
        .filter(|_| stat.file_type().is_char_device())
        .ok_or_else(|| Error::Invalid(format!("{} is not a DAX device", path.display())))
}
