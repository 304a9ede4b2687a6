//! A directory of the operating system.

use super::detect::{DaxDevice, Sysfs, medium_of};
use super::file::OsFile;
use super::memory::{Anonymous, MappedDevice, MappedFile};
use crate::backend::{Directory, Memory, Open, RawFile};
use crate::{Access, Error, Medium, Result, Site};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

pub struct OsDirectory {
    path: PathBuf,
    handle: fs::File,
    /// That of the first region opened, or else that of the directory.
    medium: OnceLock<Medium>,
}

impl OsDirectory {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let handle =
                fs::File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
            // Absolute, so that the store outlives a change of working directory.
            io::Result::Ok(Self {
                path: std::path::absolute(path)?,
                handle,
                medium: OnceLock::new(),
            })
        };
        open().map_err(|cause| Error::io(format_args!("open directory {}", path.display()), cause))
    }

    fn os_file(&self, name: &str, open: Open, access: Access) -> Result<OsFile> {
        let path = self.path.join(name);
        let empty = open == Open::Empty;
        let mut options = fs::File::options();
        options.read(true).write(access == Access::ReadWrite).create(empty).truncate(empty);
        match options.mode(0o600).open(&path) {
            Ok(handle) => Ok(OsFile { medium: medium_of(&handle), handle, path }),
            Err(cause) if !empty && cause.kind() == io::ErrorKind::NotFound => {
                Err(Error::corrupt(format_args!("{} is missing", path.display())))
            }
            Err(cause) => Err(self.failed("open", name, cause)),
        }
    }

    fn failed(&self, verb: &str, name: &str, cause: io::Error) -> Error {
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
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        fs::read_dir(&self.path)
            .and_then(|entries| entries.map(name).collect())
            .map_err(|cause| self.failed("list", "", cause))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
            .map_err(|cause| self.failed("rename", from, cause))
    }

    fn link_device(&self, name: &str, device: &Path) -> Result<()> {
        let inspect = || io::Result::Ok((fs::canonicalize(device)?, fs::metadata(device)?));
        let (device, stat) = inspect()
            .map_err(|cause| Error::io(format_args!("inspect {}", device.display()), cause))?;
        dax_device(&device, &stat)?;
        std::os::unix::fs::symlink(device, self.path.join(name))
            .map_err(|cause| self.failed("link", name, cause))
    }

    fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path.join(name)).map_err(|cause| self.failed("remove", name, cause))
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
