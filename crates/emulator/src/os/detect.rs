//! Finds out which medium a directory or device is.

use crate::Medium;
use std::fs;
use std::path::Path;

/// The geometry of a device-DAX character device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DaxDevice {
    pub size: usize,
    pub align: usize,
}

/// The kernel's description of the machine, rooted at `/sys` outside tests.
#[derive(Debug, Clone, Copy)]
pub struct Sysfs<'a>(&'a Path);

impl Sysfs<'_> {
    pub fn system() -> Sysfs<'static> {
        Sysfs(Path::new("/sys"))
    }

    /// Whether there is persistent memory, and all of it keeps the processor's caches.
    pub fn has_eadr(self) -> bool {
        let devices = fs::read_dir(self.0.join("bus/nd/devices")).into_iter().flatten().flatten();
        let mut regions = devices
            .filter(|device| device.file_name().to_string_lossy().starts_with("region"))
            .map(|region| fs::read_to_string(region.path().join("persistence_domain")))
            .peekable();
        regions.peek().is_some()
            && regions.all(|domain| domain.is_ok_and(|domain| domain.trim() == "cpu_cache"))
    }

    /// The character device with these numbers, if it belongs to the DAX subsystem.
    pub fn dax_device(self, major: u32, minor: u32) -> Option<DaxDevice> {
        let device = self.0.join(format!("dev/char/{major}:{minor}"));
        fs::read_link(device.join("subsystem")).ok().filter(|target| target.ends_with("dax"))?;
        let number = |name| fs::read_to_string(device.join(name)).ok()?.trim().parse().ok();
        // Older kernels give the alignment on the parent device only.
        let align = number("align").or_else(|| number("device/align"))?;
        Some(DaxDevice { size: number("size")?, align })
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    fn classify(self, is_tmpfs: bool, accepts_map_sync: impl FnOnce() -> bool) -> Medium {
        if is_tmpfs {
            Medium::Tmpfs
        } else if accepts_map_sync() {
            Medium::Dax { eadr: self.has_eadr() }
        } else {
            Medium::Disk
        }
    }
}

/// The medium of an open regular file, or of the files that an open directory would hold.
#[cfg(target_os = "linux")]
pub fn medium_of(handle: &fs::File) -> Medium {
    use super::mapping::{HUGE_PAGE, Mapping, Sharing};
    use rustix::fs::{Mode, OFlags};
    use std::os::fd::AsFd;

    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    let is_tmpfs = rustix::fs::fstatfs(handle).is_ok_and(|stat| stat.f_type == TMPFS_MAGIC);
    Sysfs::system().classify(is_tmpfs, || {
        // A directory cannot be mapped, so a nameless file in it is asked instead.
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let nameless = rustix::fs::openat(handle, ".", flags, Mode::RUSR | Mode::WUSR);
        let file = nameless.as_ref().map_or(handle.as_fd(), AsFd::as_fd);
        Mapping::exact(Some(file), HUGE_PAGE, HUGE_PAGE, Sharing::Synchronous).is_ok()
    })
}

#[cfg(not(target_os = "linux"))]
pub fn medium_of(_: &fs::File) -> Medium {
    Medium::Disk
}

#[cfg(test)]
mod tests {
    use super::*;
    use tempfile::TempDir;

    fn made_up(files: &[(&str, &str)]) -> TempDir {
        let root = TempDir::new().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match text.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => fs::write(path, text).unwrap(),
            }
        }
        root
    }

    const REGION_0: &str = "bus/nd/devices/region0/persistence_domain";
    const REGION_1: &str = "bus/nd/devices/region1/persistence_domain";

    #[test]
    fn eadr_needs_every_region_to_keep_the_caches() {
        let eadr = |files: &[_]| Sysfs(made_up(files).path()).has_eadr();
        assert!(eadr(&[(REGION_0, "cpu_cache\n"), ("bus/nd/devices/nmem0/state", "active\n")]));
        assert!(eadr(&[(REGION_0, "cpu_cache\n"), (REGION_1, "cpu_cache\n")]));
        assert!(!eadr(&[(REGION_0, "cpu_cache\n"), (REGION_1, "memory_controller\n")]));
        assert!(!eadr(&[(REGION_0, "cpu_cache\n"), ("bus/nd/devices/region1/size", "1\n")]));
        assert!(!eadr(&[(REGION_0, "\n")]));
        assert!(!eadr(&[]));
    }

    #[test]
    fn only_an_accepted_map_sync_outside_tmpfs_is_dax() {
        let root = made_up(&[(REGION_0, "cpu_cache\n")]);
        let sysfs = Sysfs(root.path());
        assert_eq!(sysfs.classify(true, || true), Medium::Tmpfs);
        assert_eq!(sysfs.classify(false, || true), Medium::Dax { eadr: true });
        assert_eq!(sysfs.classify(false, || false), Medium::Disk);
        assert_eq!(
            Sysfs(made_up(&[]).path()).classify(false, || true),
            Medium::Dax { eadr: false }
        );
    }

    #[test]
    fn a_dax_device_is_known_by_its_subsystem() {
        let root = made_up(&[
            ("dev/char/252:0/subsystem", "-> ../../../bus/dax"),
            ("dev/char/252:0/size", "4294967296\n"),
            ("dev/char/252:0/align", "2097152\n"),
            ("dev/char/252:1/subsystem", "-> ../../../class/dax"),
            ("dev/char/252:1/size", "8192\n"),
            ("dev/char/252:1/device/align", "4096\n"),
            ("dev/char/1:3/subsystem", "-> ../../../class/mem"),
            ("dev/char/1:3/size", "8192\n"),
            ("dev/char/1:3/align", "4096\n"),
        ]);
        let sysfs = Sysfs(root.path());
        assert_eq!(sysfs.dax_device(252, 0), Some(DaxDevice { size: 4 << 30, align: 2 << 20 }));
        assert_eq!(sysfs.dax_device(252, 1), Some(DaxDevice { size: 8192, align: 4096 }));
        assert_eq!(sysfs.dax_device(1, 3), None);
        assert_eq!(sysfs.dax_device(9, 9), None);
    }
}
